"""Whole updates of agentrl beside stock TRL. docs/speed.md has the method."""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

import torch
from workloads import QUESTIONS, WORKLOADS, Workload, warm_model

from agentrl.llm.hardware import pick_device, pick_dtype
from agentrl_envs.table_formats import read_table

HEADER = (
    "| Workload | Seconds | Speed-up | Sampled | Tokens | Distinct | Peak GB | Share of GFLOP/s |\n" + "|---" * 8 + "|"
)


def matrix_rate(dtype: str) -> float:
    """The best of several large products, in FLOP/s."""
    device = pick_device("auto")
    square = torch.randn(*[8192 if device == "cuda" else 2048] * 2, dtype=pick_dtype(dtype, device), device=device)
    seconds = []
    for _ in range(8):
        started = time.perf_counter()
        (square @ square)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * len(square) ** 3 / min(seconds)


def measure(contender: str, workload: Workload, questions: list[str], updates: int) -> dict:
    job = {"contender": contender, "workload": asdict(workload), "questions": questions, "updates": updates}
    variables = {**os.environ, "THP_MEM_ALLOC_ENABLE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, Path(__file__).with_name("contenders.py")]
    done = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True, env=variables)
    if done.returncode:
        sys.exit(done.stderr)
    result = json.loads(done.stdout.splitlines()[-1])
    print(contender, json.dumps(result), file=sys.stderr, flush=True)
    return result


def row(name: str, ours: dict, peer: dict | None, rate: float) -> str:
    def both(show) -> str:
        return " / ".join(show(each) for each in (ours, peer) if each)

    cells = [
        name,
        both(lambda each: f"{each['seconds'][-1]:.1f}"),
        f"{peer['seconds'][-1] / ours['seconds'][-1]:.1f}x" if peer else "",
        both(lambda each: f"{each['sampled']:,.0f}"),
        both(lambda each: f"{each['tokens']:,.0f}"),
        f"{ours['distinct']:,}" if "distinct" in ours else "",
        both(lambda each: f"{each['peak_bytes'] / 1e9:.1f}"),
        f"{ours['least_flops'] / ours['seconds'][-1] / rate:.0%} of {rate / 1e9:.0f}" if "distinct" in ours else "",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"By default all: {', '.join(WORKLOADS)}.")
    parser.add_argument(
        "--gsm8k", help="GSM8K's test file, or openai/gsm8k. Without it, single turns get made-up problems."
    )
    parser.add_argument("--updates", type=int, default=1, help="For each trainer. The last one is reported.")
    parser.add_argument("--only", choices=["ours", "peer"], help="For profiling one, or tuning the other.")
    parser.add_argument("--micro-batch", type=int, help="TRL's, or the generate loop's batch.")
    parser.add_argument("--warm-model", type=Path, default=Path("runs/bench-model"), help="Made if it is missing.")
    options = parser.parse_args()
    chosen = {name: WORKLOADS[name] for name in options.names or WORKLOADS}
    questions = (
        read_table(options.gsm8k, split="test", part="main").cells("question")[:8] if options.gsm8k else QUESTIONS
    )
    print(HEADER)
    for name, workload in chosen.items():
        workload = replace(workload, micro_batch=options.micro_batch or workload.micro_batch)
        workload = replace(workload, model=warm_model(options.warm_model)) if workload.has_tools else workload
        mine, other = ("our_eval", "generate_loop") if name == "eval" else ("ours", "peer")
        rate = matrix_rate(workload.dtype)
        ours = options.only != "peer" and measure(mine, workload, questions, options.updates)
        alone = options.only == "ours" or name.startswith("scale")
        peer = None if alone else measure(other, workload, questions, options.updates)
        print(row(name, ours, peer, rate) if ours else "", flush=True)


if __name__ == "__main__":
    main()
