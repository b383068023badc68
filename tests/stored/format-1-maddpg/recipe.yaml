env:
  id: speaker-listener
eval:
  episodes: 2
  split: test
  temperature: 0.0
seed: 0
threads:
algorithm:
  name: maddpg
  envs: 2
  gamma: 0.99
  epsilon: 0.05
  exploration_steps: 12
  hidden:
  - 2
  activation: relu
  normalise_observations: true
  learning_rate: 0.002
  decay_steps:
  max_grad_norm: 10.0
  optimizer: adam
  steps: 4
  gradient_steps: 1
  batch_size: 4
  buffer_size: 40
  learning_starts: 0
  target_every: 256
  n_steps: 1
  action_noise: 0.1
  output_penalty: 0.003
env_steps: 64
update_steps: 32
validation:
  every: 5
  episodes: 2
stop_at:
save_every: 25
keep_checkpoints: 2
