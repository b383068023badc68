# DAgger with the same expert and the same number of labels.
env: {id: Pendulum-v1}
algorithm: {name: dagger}
env_steps: 3000
validation: false
