"""Takes one plain gradient step, after which the weights differ from the starting ones by exactly the gradient."""

import sys
from pathlib import Path

import torch

import agentrl
from tiny import Chatter, lora, make_trainer

SCORED_HERE = set()


class Noted(Chatter):
    def close(self):
        SCORED_HERE.add(self.np_random_seed)


def take_step(folder):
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
    end = {name: trainer.model.get_parameter(name).detach() for name in start}
    return {
        "gradient": {name: start[name] - getattr(each, "full_tensor", each.clone)() for name, each in end.items()},
        "processes": trainer.accelerator.num_processes,
        "wrapper": type(trainer.model_wrapped).__name__,
        "own_tasks": {tuple(trace.ids[: trace.reply_starts[0]]) for trace in trainer.sampler._traces},
        "replies": [[turn.reply for turn in episode.turns] for episode in trainer.episodes],
        "random": agentrl.evaluate("random", env=f"{__name__}:Noted", eval={"episodes": 6}),
        # Every rank tries the first task, to check the environment.
        "scored_here": SCORED_HERE & {1, 2, 3, 4, 5},
    }


if __name__ == "__main__":
    result = take_step(Path(sys.argv[1]))
    torch.save(result, Path(sys.argv[1], f"rank{torch.distributed.get_rank()}.pt"))
