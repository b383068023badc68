# DQN balances the pole.
env: {id: CartPole-v1}
algorithm:
  name: dqn
  gradient_steps: 16
  n_steps: 5
  target_every: 128
  epsilon: 0.3
  exploration_steps: 3000
env_steps: 200000
update_steps: 512
validation: {every: 2}
stop_at: 500
