"""What test_ranks.py starts under torchrun: each project trains, is stopped on one rank, and resumes."""

import contextlib
import importlib
import os
import signal
import sys
from pathlib import Path

import torch

from common import ranks
from common.checkpoint import plain
from common.logs.run_log import RunLog
from common.run import Run

RUNS = {
    "tactile_explorer": "--poses 256 --num-envs 8 --num-steps 8 --max-ep-len 10 --total-timesteps 1024 "
    "--restart-each-round --buffer-size 60 --add-prob 1 --explorer-steps 128 --validation-share 0.3 "
    "--discriminator-batch-size 8 --first-round-epochs 2 --kl-guard rollback_epoch --target-kl 0.0005",
    "cluttergen": "--num-objects 4 --num-envs 4 --num-workers 0 --grid-cells 4 --total-timesteps 768 "
    "--reward-episodes 40",
    "stack_cube": "--num-envs 2 --num-steps 8 --num-workers 0 --image-size 36 --replay-size 100 --num-eval-steps 5 "
    "--total-timesteps 192 --imitation-share 0.3 --learning-rate 0.001",
}


def main(folder, projects):
    record = Run.record

    def record_and_keep_state(run, *args, **kwargs):
        if ranks.rank() == 1 and run.iteration == 2 and not run.resumed:
            os.kill(os.getpid(), signal.SIGTERM)
        record(run, *args, **kwargs)
        state = {"policy": run._learner.policy_state(), "training": run._learner.training_state(), "seed": run.env_seed}
        torch.save(plain(state), folder / f"{run.project}-{ranks.rank()}.pt")

    Run.record, RunLog.plot = record_and_keep_state, lambda log: None
    for project in projects:
        train, run = importlib.import_module(f"{project}.train").main, str(folder / project)
        with contextlib.suppress(SystemExit):
            train(
                [*RUNS[project].split(), "--eval-episodes", "1", "--log-interval", "1", "--no-cuda", "--run-dir", run]
            )
        ranks.gather(None)
        train(["--resume", run])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
