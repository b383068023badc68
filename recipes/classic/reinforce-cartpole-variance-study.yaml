# For agentrl sweep: gradient variance with no baseline, with one, and with a critic.
env: {id: CartPole-v1}
algorithm: {name: reinforce, envs: 16, scale_rewards: false, measure_variance: true}
env_steps: 60000
validation: false
sweep:
  algorithm.baseline: [none, leave_one_out, critic]
  seed: [0, 1, 2, 3, 4]
