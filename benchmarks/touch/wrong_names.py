"""How often `Identifier` and `classify` give a wrong name when the table does not hold what the task promises."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
import torch
import tyro
from shapely import affinity
from tabulate import tabulate

import tactile_explorer
from benchmarks import commands
from benchmarks.touch.probe import STEPS, Probe
from benchmarks.touch.shapes import random_polygon, with_a_corner_moved
from common.errors import reporting_errors
from common.parallel.hardware import torch_threads
from tactile_explorer.policy import Policy
from tactile_explorer.recordings import classify
from tactile_explorer.robot import Identifier

_REACH_MM, _CELLS = 20.1, 60
_SHIPPED = Path(tactile_explorer.__file__).parent / "pretrained/policy.pt"


class Condition(NamedTuple):
    part: str = "known"
    off_centre_mm: tuple[float, float] = (0.0, 5.0)
    smaller_probe_mm: tuple[float, float] = (0.0, 0.0)


CONDITIONS = {
    "known, centred": Condition(),
    "known, 1 to 2 cm off centre": Condition(off_centre_mm=(10, 20)),
    "known, 2 to 4 cm off centre": Condition(off_centre_mm=(20, 40)),
    "another polygon": Condition("other"),
    "known, probe 2 to 3 mm smaller": Condition(smaller_probe_mm=(2, 3)),
    "one corner moved by 25 mm": Condition("changed"),
}


def wrong_names(trials: int = 60, seed: int = 100, out: Path = commands.OUT) -> None:
    """Try the shipped policy and its ten polygons in each condition, at the default sensor noise.

    Args:
        trials: In each condition.
        seed: Of the scenes and the noise. The verifier's constants were chosen on seed 0.
        out: Where touch_wrong_names.json goes.
    """
    path, rng, policy = out / "touch_wrong_names.json", np.random.default_rng(seed), tactile_explorer.load_policy()
    probe, results = Probe(_REACH_MM, rng), {}
    identifier = Identifier(probe)
    truths, short, whole = [], [], []
    with torch_threads(1):
        for label, condition in CONDITIONS.items():
            answers = []
            for trial in range(trials):
                name, part = _scene(policy, trial % len(policy.names), condition, rng)
                probe.reach_mm = _REACH_MM - rng.uniform(*condition.smaller_probe_mm)
                probe.lay(part)
                answers.append(identifier.identify(trial))
                probe.lay(part)
                truths.append(name)
                short.append(_record_by_the_papers_rule(policy, probe, trial))
            whole += [answer.grid for answer in answers]
            results[label] = {"Identifier": _count([vars(answer) for answer in answers], truths[-trials:])}
            results[label]["Identifier"]["mean_moves"] = float(np.mean([answer.moves for answer in answers]))
        readers = {
            "classify, short": _classify(short, None),
            "classify, short, checkpoint": _classify(short, _SHIPPED),
            "classify, all round": _classify(whole, None),
        }
    for index, label in enumerate(CONDITIONS):
        rows = slice(index * trials, (index + 1) * trials)
        results[label] |= {reader: _count(answers[rows], truths[rows]) for reader, answers in readers.items()}
    if data := os.environ.get(commands.DATA[1:]):
        files = [Path(data) / f"tactile/real_trials/object_{part}.npy" for part in range(10)]
        named = classify(files, objects=Path(data) / "tactile/polygons")
        results["the authors' real recordings"] = {"classify, short": _count(named, list(map(str, range(10))))}
    for label, result in results.items():
        commands.keep_result(path, label, commands.provenance() | result)
    table = [{"": label, "by": by} | counts for label, result in results.items() for by, counts in result.items()]
    print(tabulate(table, "keys", "github"))


def _scene(
    policy: Policy, index: int, condition: Condition, rng: np.random.Generator
) -> tuple[str | None, shapely.Geometry]:
    """The right name, and the part where it lies."""
    parts: Any = policy.env_kwargs["objects"]
    part = affinity.scale(parts.outlines[index], 1000, 1000, origin=(0, 0))
    if condition.part != "known":
        part = random_polygon(rng) if condition.part == "other" else with_a_corner_moved(part, rng)
    centre = 150 + 150j + rng.uniform(*condition.off_centre_mm) * np.exp(2j * np.pi * rng.random())
    part = affinity.translate(affinity.rotate(part, rng.uniform(0, 360), (0, 0)), centre.real, centre.imag)
    return policy.names[index] if condition.part == "known" else None, part


def _record_by_the_papers_rule(policy: Policy, probe: Probe, seed: int) -> np.ndarray:
    """The grid at which the policy is sure, as a real robot would record it, or that after 120 moves."""
    grid = np.full((_CELLS, _CELLS), 127, np.uint8)
    grid[0, 0] = 0

    def touch(move: int) -> bool:
        target = tuple(probe.cell + STEPS[move])
        if min(target) < 0 or max(target) >= _CELLS:
            return False
        grid[target] = 255 * (touched := probe(move))
        return touched

    any(touch(move) for move in (2, 1) * (_CELLS - 1))
    torch.manual_seed(seed)
    for _ in range(120):
        if (grid == 255).sum() > 1 and policy.probabilities(grid).max() >= 0.98:
            break
        image = grid.copy()
        image[tuple(probe.cell)] = 63
        touch(policy(image))
    return grid


def _classify(grids: Sequence[np.ndarray], checkpoint: Path | None) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / f"{index}.npy" for index in range(len(grids))]
        for file, grid in zip(files, grids, strict=True):
            np.save(file, grid)
        return classify(files, checkpoint)


def _count(answers: Sequence[dict[str, Any]], truths: Sequence[str | None]) -> dict[str, Any]:
    named = [answer["name"] == truth for answer, truth in zip(answers, truths, strict=True) if answer["name"]]
    guessed = sum(answer["best_guess"] == truth for answer, truth in zip(answers, truths, strict=True))
    return {"trials": len(answers), "right": sum(named), "wrong": named.count(False), "best_guess_right": guessed}


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(wrong_names)
