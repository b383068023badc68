# A2C swings the two-link arm up.
env: {id: Acrobot-v1}
algorithm: {name: a2c, envs: 4, learning_rate: 0.001, decay_steps: 120000}
env_steps: 110000
update_steps: 2048
validation: {every: 8, episodes: 100}
stop_at: -82
