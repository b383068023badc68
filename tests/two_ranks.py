"""Saves the weights after one plain gradient step, which differ from the starting ones by exactly the gradient."""

import sys
from pathlib import Path

import torch

from tiny import lora, make_trainer

folder = Path(sys.argv[1])
trainer = make_trainer(
    folder,
    peft_config=lora(init_lora_weights=False),
    # One task has 1 turn and the other 4, so the ranks have unequal work.
    rollout={"tasks": 2, "group": 3},
    algorithm={"name": "a2c", "kl_weight": 0.1, "value_learning_rate": 1},
    optim="sgd",
    learning_rate=1,
    max_grad_norm=0,
    token_budget=100,
)
start = {name: each.detach().clone() for name, each in trainer.model.named_parameters() if each.requires_grad}
trainer.train()
torch.save(
    {
        "gradient": {name: each - trainer.model.get_parameter(name).detach() for name, each in start.items()},
        "setup": (trainer.accelerator.num_processes, type(trainer.model_wrapped).__name__),
        "own_tasks": {tuple(trace.ids[: trace.reply_starts[0]]) for trace in trainer.sampler._traces},
        "replies": [[turn.reply for turn in episode.turns] for episode in trainer.episodes],
    },
    folder / f"rank{trainer.args.process_index}-of-{trainer.args.world_size}.pt",
)
