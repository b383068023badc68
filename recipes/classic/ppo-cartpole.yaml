# PPO balances the pole.
env: {id: CartPole-v1}
algorithm: {name: ppo, steps: 64, learning_rate: 0.002, gamma: 0.98}
env_steps: 200000
update_steps: 1024
validation: {every: 2}
stop_at: 500
