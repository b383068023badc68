# Q-learning walks along the edge of the cliff.
env: {id: CliffWalking-v1}
algorithm: {name: q_learning}
env_steps: 50000
validation: false
