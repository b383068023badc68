model: HuggingFaceTB/SmolLM2-135M-Instruct
env:
  id: tasks
  path: questions.csv
  tools: tools.py
  system: Work it out with a tool, then answer.
  max_turns: 2
updates: 30
