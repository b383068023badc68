# The exact optimum of the slippery lake.
env: {id: FrozenLake-v1}
algorithm: {name: value_iteration}
validation: false
