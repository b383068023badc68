# Ask a customer for what is missing, then change the right order: imitation first, then PPO.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: {id: support}
warm_start: {name: bc, optimizer: muon, episodes: 1600, epochs: 1}
algorithm: {name: ppo, learning_rate: 5e-4, exploration_weight: 0}
rollout: {tasks: 8, group: 4, max_tokens: 64}
updates: 15
validation: {every: 5}
