# Greedy DQN always makes the same move, and is exploited.
env: {id: rock-paper-scissors}
algorithm: {name: dqn}
env_steps: 20000
validation: false
