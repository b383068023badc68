env:
  id: CartPole-v1
eval:
  episodes: 2
  split: test
  temperature: 0.0
seed: 0
threads:
algorithm:
  name: dqn
  envs: 2
  gamma: 0.99
  epsilon: 0.05
  exploration_steps: 12
  hidden:
  - 2
  activation: tanh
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
  double_q: true
  dueling: true
  n_steps: 3
  prioritized: true
  priority_exponent: 0.6
  importance_exponent: 0.6
  clip_rewards: false
env_steps: 64
update_steps: 32
validation:
  every: 5
  episodes: 2
stop_at:
save_every: 25
keep_checkpoints: 2
