# DQN on Atari Pong. It takes many hours on a CPU.
env: {id: ALE/Pong-v5}
algorithm:
  name: dqn
  hidden: [512]
  activation: relu
  learning_rate: 0.0001
  envs: 4
  steps: 16
  gradient_steps: 16
  batch_size: 32
  learning_starts: 10000
  target_every: 4000
  epsilon: 0.01
  exploration_steps: 100000
  clip_rewards: true
env_steps: 2000000
update_steps: 4000
validation: {every: 25, episodes: 5}
eval: {episodes: 10}
