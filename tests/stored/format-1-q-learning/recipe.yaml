env:
  id: FrozenLake-v1
eval:
  episodes: 2
  split: test
  temperature: 0.0
seed: 0
threads:
algorithm:
  name: q_learning
  envs: 8
  gamma: 0.99
  epsilon: 0.05
  exploration_steps: 12
  step_size_decay: 0.6
env_steps: 64
update_steps: 32
validation:
  every: 5
  episodes: 2
stop_at:
save_every: 25
keep_checkpoints: 2
