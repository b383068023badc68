# Q-learning drives the taxi.
env: {id: Taxi-v4}
algorithm: {name: q_learning, envs: 32, epsilon: 0.3, exploration_steps: 150000, step_size_decay: 0}
env_steps: 400000
validation: false
