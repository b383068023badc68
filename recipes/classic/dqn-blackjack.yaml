# DQN learns when to stick.
env: {id: Blackjack-v1}
algorithm: {name: dqn, gamma: 1, n_steps: 1, gradient_steps: 8, decay_steps: 30000}
env_steps: 30000
validation: false
eval: {episodes: 2000}
