# A2C balances the pole.
env: {id: CartPole-v1}
algorithm: {name: a2c}
env_steps: 500000
update_steps: 1024
validation: {every: 2}
stop_at: 500
