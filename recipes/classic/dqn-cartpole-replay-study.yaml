# For agentrl sweep: no replay, a small memory, a large one, and a prioritized one.
env: {id: CartPole-v1}
algorithm:
  name: dqn
  gradient_steps: 16
  n_steps: 5
  target_every: 128
  epsilon: 0.3
  exploration_steps: 3000
env_steps: 30000
update_steps: 1024
validation: {every: 2, episodes: 20}
sweep:
  algorithm:
    - {buffer_size: 0}
    - {buffer_size: 1000}
    - {buffer_size: 100000}
    - {buffer_size: 100000, prioritized: true}
  seed: [0, 1, 2, 3, 4]
