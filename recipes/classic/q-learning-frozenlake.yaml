# Q-learning crosses the slippery lake.
env: {id: FrozenLake-v1}
algorithm: {name: q_learning, envs: 32, epsilon: 0.3, exploration_steps: 100000}
env_steps: 400000
validation: false
