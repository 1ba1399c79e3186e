"""Touch on parts that lie anywhere, either way up, or are not in the set, with a probe of its own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from tabulate import tabulate

from benchmarks import commands
from benchmarks.objects.concave_parts import write_parts
from benchmarks.touch.probe import Probe, pose_error_mm
from benchmarks.touch.shapes import KNOWN, NEAR_MISSES, UNKNOWN
from common.errors import reporting_errors
from common.evaluation import mean_interval, wilson_interval
from common.logs.progress_csv import read_rows
from common.parallel.hardware import torch_threads

_REACHES_MM = {"finger": 20.1, "small probe": 3.0}


def touch_anywhere(
    probes: tyro.conf.Positional[tuple[str, ...]] = tuple(_REACHES_MM),
    budget: str = "--minutes 10",
    episodes: int = 160,
    out: Path = commands.OUT,
) -> None:
    """Train with --translate-range 0.1 --flip --open-set, and identify parts. It carries on after a stop.

    Args:
        probes: "finger", "small probe" or both.
        budget: Flags for the length of a training.
        episodes: With known parts. Strangers and near misses get half as many each.
        out: Where the runs and touch_anywhere.json go.
    """
    write_parts(KNOWN, out / "anywhere_parts")

    def measure(reach_mm: float, folder: Path) -> dict[str, Any]:
        task = f"--units mm --translate-range 0.1 --flip --open-set --reach-m {reach_mm / 1000:g} {budget}"
        seconds = commands.train("tactile_explorer", f"--objects {out / 'anywhere_parts'} {task}", folder)
        rows = read_rows(folder / "progress.csv")
        training = {"train": task, "training_s": seconds, "training_steps": rows[-1]["global_step"]}
        training["peak_memory_mb"] = max(row["memory_mb"] for row in rows)
        return commands.provenance() | training | identify_all(folder, reach_mm, episodes)

    results = commands.measure_methods(_REACHES_MM, probes, measure, out / "touch_anywhere.json")
    figures = [name for name in next(iter(results.values())) if name not in ("commit", "hardware", "train")]
    print(
        tabulate([[name, *(result[name] for result in results.values())] for name in figures], ["", *results], "github")
    )


def identify_all(run: Path, reach_mm: float, episodes: int) -> dict[str, Any]:
    kinds: dict[str, tuple[Mapping[str, Any], int]] = {
        "known": (KNOWN, episodes),
        "unknown": (UNKNOWN, episodes // 2),
        "near_misses": (NEAR_MISSES, episodes // 2),
        "empty": ({"": None}, episodes // 8),
    }
    trials = {kind: _trials(run, reach_mm, *cases) for kind, cases in kinds.items()}
    figures: dict[str, Any] = {}
    for kind, rows in trials.items():
        right = sum(row["right"] for row in rows)
        figures |= {kind: f"{right} of {len(rows)}", f"{kind}_ci95": wilson_interval(right, len(rows))}
    everything = [row for rows in trials.values() for row in rows]
    sure = [row["right"] for row in everything if row["confidence"] >= 0.98]
    errors_mm, waits_s = (
        [row["error_mm"] for row in trials["known"]],
        np.concatenate([row["waits_s"] for row in everything]),
    )
    figures |= {
        "right_at_0.98": f"{sum(sure)} of {len(sure)}",
        "pose_error_mm_median_p90": np.quantile(errors_mm, [0.5, 0.9]).tolist(),
        "cpu_ms_a_move_mean_max": [1000 * waits_s.mean(), 1000 * waits_s.max()],
    }
    for explorer in "ppo", None:
        rows = trials["known"] if explorer == "ppo" else _trials(run, reach_mm, KNOWN, episodes // 4, explorer=None)
        moves, name = [row["moves"] for row in rows], explorer or "no_explorer"
        figures |= {f"moves_{name}": float(np.mean(moves)), f"moves_{name}_ci95": mean_interval(moves)}
        figures[f"named_{name}"] = f"{sum(row['right'] for row in rows)} of {len(rows)}"
    return figures


def _trials(
    run: Path, reach_mm: float, outlines: Mapping[str, Any], count: int, **settings: Any
) -> list[dict[str, Any]]:
    from tactile_explorer.robot import Identifier

    probe, rows = Probe(reach_mm, np.random.default_rng(0)), []
    with torch_threads(1):
        identifier = Identifier(probe, run, **settings)
        for episode in range(count):
            name = list(outlines)[episode % len(outlines)]
            probe.put(outlines[name])
            answer = identifier.identify(episode)
            right = answer.name == name if name in KNOWN else answer.status == ("unknown" if name else "empty")
            error_mm = pose_error_mm(KNOWN[name], answer.pose, probe.part) if right and answer.pose else 1000.0
            rows.append(vars(answer) | {"right": right, "error_mm": error_mm, "waits_s": probe.waits_s})
    return rows


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(touch_anywhere)
