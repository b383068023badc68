# DQN rocks the car out of the valley.
env: {id: MountainCar-v0}
algorithm:
  name: dqn
  activation: relu
  gamma: 0.98
  n_steps: 5
  buffer_size: 20000
  target_every: 500
  exploration_steps: 2000
env_steps: 300000
update_steps: 1024
validation: {every: 2, episodes: 100}
stop_at: -104
