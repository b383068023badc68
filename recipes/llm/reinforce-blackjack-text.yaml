# A language model plays Gymnasium's Blackjack in words, to compare with dqn-blackjack.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: {id: Blackjack-v1}
algorithm: {name: reinforce}
rollout: {tasks: 16, group: 4, temperature: 1}
updates: 30
eval: {episodes: 2000}
