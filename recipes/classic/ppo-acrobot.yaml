# PPO swings the two-link arm up.
env: {id: Acrobot-v1}
algorithm: {name: ppo}
env_steps: 300000
update_steps: 2048
validation: {every: 5, episodes: 100}
stop_at: -79
