# Independent Q-learners try to find the named landmark.
env: {id: speaker-listener}
algorithm:
  name: iql
  gamma: 0.8
  n_steps: 1
  gradient_steps: 16
  buffer_size: 20000
  epsilon: 0.1
  exploration_steps: 2000
env_steps: 80000
