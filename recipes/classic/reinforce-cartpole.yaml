# REINFORCE with a baseline balances the pole.
env: {id: CartPole-v1}
algorithm: {name: reinforce}
env_steps: 500000
update_steps: 2000
validation: {every: 2}
stop_at: 500
