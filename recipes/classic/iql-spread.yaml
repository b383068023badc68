# Independent Q-learners spread over three landmarks.
env: {id: spread}
algorithm: {name: iql, gamma: 0.8, gradient_steps: 16, exploration_steps: 10000, n_steps: 1}
env_steps: 60000
validation: {every: 10}
