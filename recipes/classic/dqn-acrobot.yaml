# DQN swings the two-link arm up.
env: {id: Acrobot-v1}
algorithm:
  name: dqn
  hidden: [128, 128]
  activation: relu
  # Scaled by the small swings of early episodes, large swings look so foreign that the agent never tries them.
  normalise_observations: false
  dueling: false
  gamma: 0.98
  n_steps: 5
  learning_rate: 0.001
  decay_steps: 110000
  target_every: 1000
  epsilon: 0.1
  exploration_steps: 2000
env_steps: 110000
update_steps: 1024
validation: {every: 5, episodes: 100}
stop_at: -81
