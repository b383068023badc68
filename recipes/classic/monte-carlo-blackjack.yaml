# Monte Carlo control learns when to stick.
env: {id: Blackjack-v1}
algorithm: {name: monte_carlo, envs: 256, gamma: 1, epsilon: 0.2, step_size_decay: 1}
env_steps: 200000
validation: false
eval: {episodes: 10000}
