# An actor that follows a Q critic balances the pole.
env: {id: CartPole-v1}
algorithm: {name: q_actor_critic}
env_steps: 1000000
update_steps: 2048
validation: {every: 2}
stop_at: 500
