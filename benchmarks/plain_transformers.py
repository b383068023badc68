"""Score a run's model with nothing but transformers and peft: no grammar, no trie, the history encoded anew each turn.

Usage: python benchmarks/plain_transformers.py RUN
"""

import sys
from pathlib import Path

import torch
from peft import AutoPeftModelForCausalLM
from ruamel.yaml import YAML
from transformers import AutoTokenizer

from agentrl_envs import env_factory

BATCH = 25


def main(run: Path) -> None:
    recipe = YAML(typ="safe").load(run / "recipe.yaml")
    model = AutoPeftModelForCausalLM.from_pretrained(run / "model", dtype=torch.float32).merge_and_unload()
    tokenizer = AutoTokenizer.from_pretrained(run / "model", padding_side="left")
    count, successes = recipe["eval"]["episodes"], 0
    for start in range(0, count, BATCH):
        playing = []
        for seed in range(start, min(start + BATCH, count)):
            env = env_factory(**recipe["env"])()
            question, opening = env.reset(seed=seed, options={"split": "test"})
            messages = [{"role": "system", "content": opening["system"]}, {"role": "user", "content": question}]
            playing.append((env, messages))
        while playing:
            conversations = [messages for _, messages in playing]
            inputs = tokenizer.apply_chat_template(
                conversations, tools=opening["tools"], add_generation_prompt=True, padding=True, return_tensors="pt"
            )
            output = model.generate(**inputs, do_sample=False, max_new_tokens=64)
            replies = tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
            unfinished = []
            for (env, messages), reply in zip(playing, replies, strict=True):
                observation, _, terminated, _, info = env.step(reply)
                messages += [{"role": "assistant", "content": reply}, {"role": "tool", "content": observation}]
                if terminated:
                    successes += info["is_success"]
                    env.close()
                else:
                    unfinished.append((env, messages))
            playing = unfinished
    print(f"{run}: {successes} of {count} held-out tasks ({successes / count:.1%})")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
