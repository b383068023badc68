# Cloning an expert teaches a 135M model to ask a customer for details and change an order.
# Run: agentrl train bc-support. docs/results.md has its score.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: {id: support}
algorithm: {name: bc}
rollout: {max_tokens: 64}
