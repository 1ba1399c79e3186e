"""Both learners on one task, and the table of that."""

import contextlib
import functools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from benchmarks import commands
from benchmarks.speed.tasks import Task
from benchmarks.speed.trial import OURS, PEER, Trial
from common.parallel.workers import Worker, call_all

_TURNS = 20


def compare(task: Task) -> dict[str, Any]:
    """Each learner has a process with one thread. They take turns, so a machine's slow spells fall on both."""
    trials: dict[str, list[dict[str, Any]]] = {OURS: [], PEER: []}
    for seed in task.seeds:
        with contextlib.ExitStack() as stack:
            builders = {name: functools.partial(Trial, task, name, seed) for name in trials}
            workers = [stack.enter_context(contextlib.closing(Worker(*named))) for named in builders.items()]
            call_all(workers, "iterate", [(0,), (0,)])
            turn = max(task.iterations // _TURNS, 1)
            for done in range(0, task.iterations, turn):
                for worker in workers:
                    call_all([worker], "iterate", [(min(turn, task.iterations - done),)])
            for results, result in zip(trials.values(), call_all(workers, "result", [(), ()]), strict=True):
                results.append(result)
    return commands.provenance() | {"steps": task.iterations * task.ppo.batch_size, "goal": task.goal} | trials


def comparison_table(results: Mapping[str, Mapping[str, Any]]) -> str:
    """Medians over the seeds, and for the score their range too."""
    rows = []
    for name, result in results.items():
        for learner in OURS, PEER:
            speed, trials = _median(result[learner], "steps_per_s"), result[learner]
            scores, seconds = [trial["mean_score"] for trial in trials], _median(trials, "seconds_to_goal")
            rows.append(
                [
                    name if learner == OURS else "",
                    learner,
                    f"{speed:,.0f}",
                    f"{speed / _median(result[PEER], 'steps_per_s'):.2f}" if learner == OURS else "",
                    f"{_median(trials, 'env_steps_per_s'):,.0f}" if learner == OURS else "",
                    f"{seconds:.1f} to {result['goal']:g}" if seconds < float("inf") else "not reached",
                    f"{statistics.median(scores):.3g}"
                    + f" ({min(scores):.3g} to {max(scores):.3g})" * (len(scores) > 1),
                    f"{_median(trials, 'peak_memory_mb'):,.0f}",
                ]
            )
    headers = ["Task", "", "Steps a second", "Ratio", "Env alone", "Seconds to a return", "Mean return", "Peak MB"]
    return tabulate(rows, headers, "github", disable_numparse=True)


def _median(trials: Sequence[Mapping[str, Any]], key: str) -> float:
    return statistics.median(float("inf") if trial[key] is None else trial[key] for trial in trials)
