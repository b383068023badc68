# Cross slippery lakes that training never shows: imitation first, then PPO.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: {id: frozenlake}
warm_start: {name: bc, optimizer: muon, episodes: 1200, epochs: 1}
algorithm: {name: ppo, learning_rate: 1e-4, exploration_weight: 0}
rollout: {tasks: 8, group: 4}
updates: 10
validation: {episodes: 300}  # Among fewer, slips would hide the differences between checkpoints
eval: {episodes: 2000}
