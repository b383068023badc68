env:
  id: Pendulum-v1
eval:
  episodes: 2
  split: test
  temperature: 0.0
seed: 0
threads:
algorithm:
  name: ppo
  hidden:
  - 2
  activation: tanh
  normalise_observations: true
  envs: 2
  learning_rate: 0.001
  decay_steps:
  max_grad_norm: 0.5
  optimizer: adam
  gamma: 0.99
  entropy_weight: 0.0
  scale_rewards: true
  steps: 8
  gae_lambda: 0.95
  clip: 0.2
  epochs: 8
  batch_size: 256
env_steps: 64
update_steps: 32
validation:
  every: 5
  episodes: 2
stop_at:
save_every: 25
keep_checkpoints: 2
