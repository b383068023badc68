# DQN swings the two-link arm up.
env: {id: Acrobot-v1}
algorithm: {name: dqn, exploration_steps: 2000, decay_steps: 150000}
env_steps: 150000
update_steps: 1024
validation: {every: 5, episodes: 100}
stop_at: -80
