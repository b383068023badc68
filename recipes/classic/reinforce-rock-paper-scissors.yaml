# A policy gradient learns the mixed strategy that cannot be exploited.
env: {id: rock-paper-scissors}
algorithm: {name: reinforce, gamma: 1}
env_steps: 200000
validation: false
eval: {temperature: 1}
