# MADDPG spreads three agents over three landmarks.
env: {id: spread}
algorithm: {name: maddpg, gamma: 0.8, gradient_steps: 16, exploration_steps: 10000}
env_steps: 60000
validation: {every: 10}
