# The demo: PPO teaches a 135M model to use tools, in minutes on a laptop.
# Run: agentrl train ppo-shop. docs/results.md has the scores and times to expect.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: {id: shop, level: 1}
algorithm: {name: ppo}
rollout: {tasks: 6, group: 4}
updates: 22
eval: {episodes: 200}
seed: 0
