"""Identifying concave parts with a 1 mm ball, through the GRBL driver and the simulated machine."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import tyro
from shapely import affinity
from tabulate import tabulate

from benchmarks import commands
from benchmarks.objects.concave_parts import write_parts
from benchmarks.touch.probe import pose_error_mm, turned
from benchmarks.touch.shapes import KNOWN, NEAR_MISSES, UNKNOWN
from common.errors import reporting_errors
from common.parallel.hardware import torch_threads
from tactile_explorer.deployment.grbl import Grbl
from tactile_explorer.deployment.simulated_grbl import SimulatedGrbl
from tactile_explorer.robot import Identifier

_BALL_MM, _SIDE_MM, _REPEATABILITY_MM = 1.0, 300.0, 0.02
_SLIGHTLY_CHANGED = {
    "angle, 3 mm longer": KNOWN["angle"] | shapely.box(0, 0, 103, 25),
    "tee with a 10 mm notch": KNOWN["tee"] - shapely.box(60, 70, 70, 80),
    "channel, 3 mm deeper": KNOWN["channel"] - shapely.box(20, 22, 80, 60),
    "zed, 5% larger": affinity.scale(KNOWN["zed"], 1.05, 1.05),
}
KINDS: dict[str, tuple[Mapping[str, Any], float]] = {
    "known": (KNOWN, 1.0),
    "strangers": (UNKNOWN | NEAR_MISSES, 1.0),
    "changed by 3 to 10 mm": (_SLIGHTLY_CHANGED, 0.2),
    "known, 0.2 mm oversize": ({name: part.buffer(0.2, join_style="mitre") for name, part in KNOWN.items()}, 0.2),
    "empty": ({"": None}, 0.01),
}
"""What the table holds, and in how many trials, as a share of `trials`."""


def cnc(
    trials: int = 100,
    kinds: tuple[str, ...] = tuple(KINDS),
    checkpoint: Path | None = None,
    seed: int = 100,
    out: Path = commands.OUT,
) -> None:
    """Lay each part anywhere in the workspace, at any yaw and either way up, and identify it as the command does.

    Args:
        trials: With known parts, and with strangers.
        kinds: What the table holds.
        checkpoint: A policy that was trained on these parts, which are written to OUT/anywhere_parts. Default: none.
        seed: Of the poses.
        out: Where touch_cnc.json goes.
    """
    write_parts(KNOWN, parts := out / "anywhere_parts")
    drivers: list[Grbl] = []
    settings: dict[str, Any] = {
        "objects": parts,
        "units": "mm",
        "reach_m": _BALL_MM / 1000,
        "flip": True,
        "open_set": True,
    }
    identifier = Identifier(lambda move: drivers[-1].try_move(move), checkpoint, explorer=None, **settings)
    table = []
    for kind in kinds:
        (outlines, share), rng, rows = KINDS[kind], np.random.default_rng(seed), []
        for trial in range(max(round(share * trials), 1)):
            name = list(outlines)[trial % len(outlines)]
            part = outlines[name] and _anywhere(outlines[name], rng)
            with SimulatedGrbl(part, _BALL_MM, repeatability_mm=_REPEATABILITY_MM) as machine, torch_threads(1):
                drivers.append(Grbl(machine.port, identifier.task.cell_m, identifier.task.cells))
                with drivers[-1]:
                    answer = identifier.identify()
            right = answer.name == name
            outcome = "right name" if right else "wrong name" if answer.name else answer.status
            error_mm = pose_error_mm(KNOWN[name], answer.pose, part) if right else np.nan
            rows.append((outcome, answer.moves, machine.seconds / 60, machine.overtravel_mm, error_mm))
        result = _summary(rows)
        label = f"{kind}, with a checkpoint" if checkpoint else kind
        commands.keep_result(out / "touch_cnc.json", label, commands.provenance() | result)
        table.append({"": label} | result)
    print(tabulate(table, "keys", "github"))


def _anywhere(outline: shapely.Geometry, rng: np.random.Generator) -> shapely.Geometry:
    """Wholly in the workspace, up to its very edge, and clear of the probe in its corner."""
    while True:
        low, high = np.reshape((part := turned(outline, rng)).bounds, (2, 2))
        part = affinity.translate(part, *rng.uniform(-low, _SIDE_MM - high))
        if part.distance(shapely.Point(0, 0)) > 2 * _BALL_MM:
            return part


def _summary(rows: list[tuple[Any, ...]]) -> dict[str, Any]:
    outcomes, moves, minutes, overtravel_mm, errors_mm = zip(*rows, strict=True)
    summary = {"trials": len(rows), "outcomes": dict(Counter(outcomes)), "mean_moves": float(np.mean(moves))}
    summary |= {"mean_minutes_moving": float(np.mean(minutes)), "most_overtravel_mm": max(overtravel_mm)}
    if not np.isnan(errors_mm).all():
        summary["outline_error_mm_median_max"] = np.nanquantile(errors_mm, [0.5, 1]).round(4).tolist()
    return summary


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(cnc)
