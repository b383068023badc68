# DQN catches a ball, from pixels.
env: {id: catch}
algorithm:
  name: dqn
  hidden: [128]
  activation: relu
  gamma: 0.9
  learning_rate: 0.0005
  steps: 9
  gradient_steps: 12
  batch_size: 32
  learning_starts: 500
  target_every: 200
  exploration_steps: 1600
env_steps: 20000
update_steps: 144
validation: {episodes: 100}
stop_at: 1
