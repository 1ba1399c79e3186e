"""Touch on parts that lie anywhere, either way up, or are not in the set, with a probe of its own."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import tyro
from shapely import affinity, box
from tabulate import tabulate

from benchmarks import commands
from benchmarks.objects.concave_parts import write_parts
from common.errors import reporting_errors
from common.evaluation import mean_interval, wilson_interval
from common.logs.progress_csv import read_rows
from common.parallel.hardware import torch_threads

_CELL_MM, _SHIFT_MM = 5.0, 50.0
_STEPS = (-1, 0), (0, 1), (1, 0), (0, -1)
_REACHES_MM = {"finger": 20.1, "small probe": 3.0}
_MOST_MOVES = 420
"""Beyond the search, for every explorer. It is `train`'s default on this task."""


def _disc(x: float, y: float, radius: float) -> shapely.Geometry:
    return shapely.Point(x, y).buffer(radius, quad_segs=6)


KNOWN = {
    "angle": box(0, 0, 100, 25) | box(0, 0, 25, 65),
    "tee": box(0, 55, 95, 80) | box(35, 0, 60, 80),
    "channel": box(0, 0, 100, 60) - box(20, 25, 80, 60),
    "cross": box(0, 30, 110, 52) | box(30, 0, 52, 82),
    "zed": box(0, 0, 55, 20) | box(35, 0, 55, 70) | box(35, 50, 95, 70),
    "spanner": (_disc(28, 28, 28) | box(28, 18, 115, 38)) - box(0, 17, 28, 39),
    "hook": box(0, 0, 18, 75) | box(0, 0, 55, 18) | box(37, 0, 55, 40),
    "clip": box(0, 0, 48, 40) - shapely.Polygon([(10, 40), (30, 12), (48, 30), (48, 40)]),
}
"""In millimetres, 60 to 120 across, with the origin in a corner."""

UNKNOWN = {
    "girder": box(0, 0, 20, 80) | box(60, 0, 80, 80) | box(0, 30, 80, 50),
    "comb": box(0, 0, 20, 95) | box(0, 75, 70, 95) | box(0, 38, 55, 56),
    "crescent": _disc(45, 45, 45) - _disc(70, 45, 35),
    "arrow": shapely.Polygon([(0, 25), (55, 25), (55, 0), (105, 37), (55, 74), (55, 49), (0, 49)]),
    "stairs": box(0, 0, 84, 28) | box(0, 0, 56, 56) | box(0, 0, 28, 84),
    "star": shapely.Polygon(
        [((55 - 30 * (k % 2)) * np.cos(k * np.pi / 5), (55 - 30 * (k % 2)) * np.sin(k * np.pi / 5)) for k in range(10)]
    ),
    "dumbbell": _disc(22, 22, 22) | _disc(90, 22, 22) | box(22, 14, 90, 30),
    "vee": shapely.LineString([(0, 70), (35, 0), (70, 70)]).buffer(11, cap_style="flat"),
}
NEAR_MISSES = {
    "angle with a longer leg": box(0, 0, 100, 25) | box(0, 0, 25, 92),
    "tee with a foot": KNOWN["tee"] | box(35, 0, 85, 20),
    "channel with a side moved": box(0, 0, 100, 25) | box(0, 0, 20, 60) | box(50, 0, 70, 60),
    "cross less an arm": box(30, 30, 110, 52) | box(30, 0, 52, 82),
}
"""Known parts with one feature changed by 25 mm or more."""


class Probe:
    """A round probe beside one outline, by exact geometry. It shares nothing with the project's simulator."""

    def __init__(self, reach_mm: float, rng: np.random.Generator, noise: float = 0.005) -> None:
        self._reach_mm, self._rng, self._noise = reach_mm, rng, noise

    def put(self, outline: shapely.Geometry | None) -> None:
        self.part, self._cell, self._last = None, np.zeros(2), time.thread_time()
        self.waits_s: list[float] = []
        if outline is not None:
            middle = shapely.minimum_bounding_circle(outline).centroid
            part = affinity.translate(outline, -middle.x, -middle.y)
            part = affinity.rotate(
                affinity.scale(part, 1, self._rng.choice([-1, 1]), origin=(0, 0)), self._rng.uniform(0, 360), (0, 0)
            )
            self.part = affinity.translate(part, *(150 + self._rng.uniform(-_SHIFT_MM, _SHIFT_MM, 2)))

    def __call__(self, move: int) -> bool:
        self.waits_s.append(time.thread_time() - self._last)
        target = self._cell + _STEPS[move]
        touches = self.part is not None and self.part.distance(shapely.Point(_CELL_MM * target)) <= self._reach_mm
        reading = bool(touches != (self._rng.random() < self._noise))
        self._cell, self._last = self._cell if reading else target, time.thread_time()
        return reading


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
        episodes: With known parts. Each other kind, and each baseline, gets half or a quarter as many.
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
        "near_misses": (NEAR_MISSES, episodes // 4),
        "empty": ({"": None}, episodes // 2),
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
    for explorer in "ppo", "edge", "info_gain":
        rows = trials["known"] if explorer == "ppo" else _trials(run, reach_mm, KNOWN, episodes // 4, explorer=explorer)
        moves = [row["moves"] for row in rows]
        figures |= {f"moves_{explorer}": float(np.mean(moves)), f"moves_{explorer}_ci95": mean_interval(moves)}
        figures[f"named_{explorer}"] = f"{sum(row['right'] for row in rows)} of {len(rows)}"
    return figures


def _trials(
    run: Path, reach_mm: float, outlines: Mapping[str, Any], count: int, **settings: Any
) -> list[dict[str, Any]]:
    from tactile_explorer.robot import Identifier

    probe, rows = Probe(reach_mm, np.random.default_rng(0)), []
    with torch_threads(1):
        identifier = Identifier(probe, run, max_ep_len=_MOST_MOVES, **settings)
        for episode in range(count):
            name = list(outlines)[episode % len(outlines)]
            probe.put(outlines[name])
            answer = identifier.identify(episode)
            right = answer.name == name if name in KNOWN else answer.status == ("unknown" if name else "empty")
            error_mm = pose_error_mm(KNOWN[name], answer.pose, probe.part) if right and answer.pose else 1000.0
            rows.append(vars(answer) | {"right": right, "error_mm": error_mm, "waits_s": probe.waits_s})
    return rows


def pose_error_mm(outline: shapely.Geometry, pose: Any, true: shapely.Geometry) -> float:
    """The mean distance from the found outline to the true one."""
    x, y = shapely.get_coordinates(outline.boundary.segmentize(2)).T
    found = (x + 1j * (-y if pose.flipped else y)) * np.exp(1j * pose.yaw_rad) + 1000 * complex(pose.x_m, pose.y_m)
    return float(shapely.distance(true.boundary, shapely.points(found.real, found.imag)).mean())


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(touch_anywhere)
