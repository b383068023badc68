# Behavioural cloning of a scripted expert, from 3,000 labels.
env: {id: Pendulum-v1}
algorithm: {name: bc}
env_steps: 3000
validation: false
