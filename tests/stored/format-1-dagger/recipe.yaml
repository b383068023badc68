env:
  id: CartPole-v1
eval:
  episodes: 2
  split: test
  temperature: 0.0
seed: 0
threads:
algorithm:
  name: dagger
  hidden:
  - 2
  activation: relu
  normalise_observations: true
  envs: 1
  learning_rate: 0.003
  decay_steps:
  max_grad_norm: 10.0
  optimizer: adam
  expert: scripted
  steps: 16
  gradient_steps: 1
  batch_size: 128
env_steps: 64
update_steps: 32
validation:
  every: 5
  episodes: 2
stop_at:
save_every: 25
keep_checkpoints: 2
