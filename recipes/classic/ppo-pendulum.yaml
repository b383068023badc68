# PPO swings the pendulum up, with continuous actions.
env: {id: Pendulum-v1}
algorithm: {name: ppo, gamma: 0.95, learning_rate: 0.002, decay_steps: 250000}
env_steps: 200000
update_steps: 2048
