# Simulated annealing finds a linear policy that balances the pole.
env: {id: CartPole-v1}
algorithm: {name: annealing}
env_steps: 2000000
update_steps: 4000
validation: {every: 2}
stop_at: 500
