# x
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: {id: shop, level: 1}
algorithm: {name: grpo}
