"""Real processes: signals, and accelerate's launcher."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import agentrl
from agentrl.runs.folder import Run
from test_runs import untimed, weight_files


def launch(processes, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    several = f"--multi_gpu --main_process_ip 127.0.0.1 --main_process_port {port}".split() if processes > 1 else []
    command = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes", str(processes), *several]
    env = {**os.environ, "ACCELERATE_USE_CPU": "true"}
    done = subprocess.run([*command, *map(str, arguments)], env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_stopped_run_resumes_to_the_same_weights(recipe, number, status):
    run, settings = Run(Path("stopped")), ["updates=1000", f"save_every={2 if number == signal.SIGKILL else 1000}"]
    command = [sys.executable, "-m", "agentrl", "train", recipe, *settings, "--out", run.path]
    # A test runner in the background would pass on its own deafness to Ctrl-C.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        while len(run.metrics) < 3:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
    assert process.returncode == status
    assert run.saved_updates >= 2 if number == signal.SIGKILL else run.saved_updates == len(run.metrics)
    assert not run.model.exists()

    updates = len(run.metrics) + 2
    agentrl.train(recipe, out=run.path, resume=True, updates=updates)
    whole = agentrl.train(recipe, out="whole", updates=updates)
    assert weight_files(run) == weight_files(whole)
    assert untimed(run) == untimed(whole)


def test_two_ranks_give_one_ranks_gradient(tmp_path):
    for processes in (1, 2):
        launch(processes, Path(__file__).with_name("two_ranks.py"), tmp_path)
    alone, first, second = (torch.load(tmp_path / f"rank{name}.pt") for name in ("0-of-1", "0-of-2", "1-of-2"))
    assert first["setup"] == second["setup"] == (2, "DistributedDataParallel")
    assert not first["own_tasks"] & second["own_tasks"]
    assert first["own_tasks"] | second["own_tasks"] == alone["own_tasks"]
    assert first["replies"] == alone["replies"] and {len(turns) for turns in alone["replies"]} == {1, 4}
    assert all(each.any() for each in alone["gradient"].values())
    torch.testing.assert_close(first["gradient"], second["gradient"], atol=0, rtol=0)
    torch.testing.assert_close(first["gradient"], alone["gradient"], atol=1e-5, rtol=1e-4)


def test_two_ranks_train_and_resume_one_run(recipe):
    command = ["-m", "agentrl", "train", recipe]
    assert launch(2, *command, "updates=2").count("After ") == 1
    launch(2, *command, "--resume")
    (run,) = map(Run, Path("runs").iterdir())
    alone = agentrl.train(recipe, out="alone")
    assert run.info["processes"] == 2
    assert run.result["before"] == alone.result["before"]
    assert run.result["after"] == agentrl.evaluate(run.path)
    for line, expected in zip(untimed(run), untimed(alone), strict=True):
        assert (line["mean_return"], line["loss"]) == pytest.approx(
            (expected["mean_return"], expected["loss"]), abs=1e-3
        )
