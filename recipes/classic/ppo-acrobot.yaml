# PPO swings the two-link arm up.
env: {id: Acrobot-v1}
algorithm: {name: ppo, envs: 16, steps: 64, epochs: 4, gae_lambda: 0.9, learning_rate: 0.002, decay_steps: 180000}
env_steps: 160000
update_steps: 2048
validation: {every: 8, episodes: 100}
stop_at: -78
