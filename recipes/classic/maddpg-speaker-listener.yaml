# MADDPG invents a language for naming landmarks.
env: {id: speaker-listener}
algorithm: {name: maddpg, gamma: 0.8, gradient_steps: 16, exploration_steps: 10000}
env_steps: 60000
validation: {every: 10}
