"""Running exactly so many whole episodes, and reporting on them."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate
from torch import Tensor

from common.envs.base import Observation, VecEnv, concatenate, select
from common.logs.console import Progress
from common.parallel.hardware import torch_threads
from common.rollout import Collector
from common.storage.files import write_csv
from common.storage.outputs import output_folder

_Z_95 = 1.959964


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a rate. Unlike the normal approximation it stays sensible at 0 and 1."""
    centre = (successes + _Z_95**2 / 2) / (trials + _Z_95**2)
    half = _Z_95 * math.sqrt(successes * (trials - successes) / trials + _Z_95**2 / 4) / (trials + _Z_95**2)
    return (0.0 if successes == 0 else centre - half), (1.0 if successes == trials else centre + half)


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """The 95% interval of a mean, by the normal approximation."""
    data = torch.tensor(values, dtype=torch.float64)
    half = _Z_95 * data.std().item() / math.sqrt(len(data)) if len(data) > 1 else 0.0
    return data.mean().item() - half, data.mean().item() + half


@contextlib.contextmanager
def seeded_sampling(seed: int) -> Iterator[None]:
    """Seed the policy's sampling, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def run_episodes(
    env: VecEnv, act: Callable[[Observation], Tensor], episodes: int, seed: int, show_progress: bool = False
) -> dict[str, Tensor]:
    """The `return`, the `length` and the last info of `episodes` whole episodes.

    Each env has a fixed share of them. Taking the first to finish would favour short episodes.
    """
    quota = torch.tensor([len(share) for share in torch.arange(episodes).tensor_split(env.num_envs)])
    finished: list[dict[str, Tensor]] = []
    progress = Progress("evaluating") if show_progress else None
    with seeded_sampling(seed), torch_threads(1) if env.has_workers else contextlib.nullcontext():
        collector = Collector(env, seed)
        while quota.any():
            step, outcomes = collector.step(act(collector.obs))
            if not outcomes:
                continue
            done = step.done.cpu()
            finished.append(select(outcomes, quota[done] > 0))
            quota = (quota - done.long()).clamp(min=0)
            if progress is not None:
                progress.show(1 - quota.sum().item() / episodes)
    if progress is not None:
        progress.close()
    return concatenate(finished)


@dataclass(frozen=True)
class Report:
    """An evaluation's result: a row for each episode, which has at least `success`, and the project's own figures."""

    rows: Sequence[Mapping[str, Any]]
    figures: Mapping[str, Any]

    @property
    def summary(self) -> dict[str, Any]:
        successes, episodes = sum(bool(row["success"]) for row in self.rows), len(self.rows)
        return {
            "episodes": episodes,
            "success_rate": successes / episodes,
            "success_ci95": list(wilson_interval(successes, episodes)),
            **self.figures,
        }

    def scalars(self) -> dict[str, float]:
        """The figures that are single numbers, for a run's log."""
        return {key: value for key, value in self.summary.items() if isinstance(value, float)}

    def text(self, as_json: bool = False) -> str:
        if as_json:
            return json.dumps(self.summary)
        cells = [(name, _cell(value)) for name, value in self.summary.items()]
        return tabulate(cells, ["figure", "value"], disable_numparse=True)

    def write(self, folder: str | Path) -> None:
        """Write `episodes.csv` and `summary.json`. Earlier ones move to a subfolder."""
        with output_folder(folder) as new:
            write_csv(new / "episodes.csv", [{"episode": index, **row} for index, row in enumerate(self.rows)])
            (new / "summary.json").write_text(json.dumps(self.summary, indent=2) + "\n", encoding="utf-8")


def rows_from_columns(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One dict of plain values for each episode, from arrays or tensors with one value each."""
    lists = {name: values.tolist() for name, values in columns.items()}
    return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " to ".join(map(_cell, value))
    if isinstance(value, dict):
        return "\n".join(f"{key}: {_cell(item)}" for key, item in value.items())
    return f"{value:.3f}" if isinstance(value, float) else "-" if value is None else str(value)
