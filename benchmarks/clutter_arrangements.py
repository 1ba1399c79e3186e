"""`tight`, `pile` and `heap`: how cluttered, stable and quick they are, and how much learning matters."""

import json
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pybullet
import trimesh
import tyro
from scipy.spatial.transform import Rotation
from tabulate import tabulate

from benchmarks import commands, scene_check
from benchmarks.objects.brackets import write_bracket, write_tote
from benchmarks.objects.heap_check import measure_heap
from benchmarks.objects.jointed_objects import write_jointed_objects
from common.cli.stdout import quiet_stdout
from common.errors import reporting_errors
from common.evaluation import wilson_interval
from common.storage.files import make_folder

SHIPPED_TRAINING = "--arrangement pile --variety 150 --total-timesteps 32000 --eval-episodes 8"
_TASKS: dict[str, dict[str, Any]] = {
    "tight": {"arrangement": "tight", "num_objects": 10},
    "pile": {"arrangement": "pile", "num_objects": 12, "table_half_extents": (0.25, 0.25, 0.35)},
}
_HEAP: dict[str, Any] = {"arrangement": "heap", "support_region": "in"}
_POOLS = {"YCB": f"{commands.DATA}/clutter/ycb", "groceries": f"{commands.DATA}/photos/objects"}
_CASES = {f"{name}, {pool}": (name, pool) for name in _TASKS for pool in (*_POOLS, "jointed")}
_CASES |= {f"heap, {pool}": ("heap", pool) for pool in ("brackets", "thin brackets", "household")}
_BRACKETS_M = {"brackets": (0.06, 0.004, (0.3, 0.2)), "thin brackets": (0.09, 0.002, (0.4, 0.3))}
"""A bracket's length and thickness, and the tote's sides."""
_DROPPED_SCENES, _DROP_TRIES, _STILL_M = 10, 60, 0.0002


def clutter_arrangements(
    cases: tyro.conf.Positional[tuple[str, ...]] = tuple(_CASES),
    scenes: int = 48,
    drop: bool = False,
    episodes: int = 0,
    open_loop: Path | None = None,
    out: Path = commands.OUT,
) -> None:
    """Generate on one core, and judge the files in PyBullet and MuJoCo. It carries on after a stop.

    Args:
        cases: Such as "pile, YCB". Default: all.
        scenes: To generate for each.
        drop: Also time making the piles by dropping their objects between walls.
        episodes: Also count each policy's attempts, over so many episodes. `rrs` gets a quarter as many.
        open_loop: For that, a run of the shipped policy's command with --open-loop. Default: train one.
        out: Where the scenes and clutter_arrangements.json go.
    """
    if episodes and open_loop is None:
        commands.train("cluttergen", f"{SHIPPED_TRAINING} --open-loop", open_loop := out / "arranging_open_loop")

    def measure(case: tuple[str, str], folder: Path) -> dict[str, Any]:
        (arrangement, pool), folder = case, Path(str(folder).replace(",", ""))
        shutil.rmtree(folder, ignore_errors=True)
        if pool == "household":
            task = _HEAP | {
                "num_objects": 15,
                "support": write_tote(make_folder(folder) / "tote.stl", (0.5, 0.4), 0.25),
            }
            return commands.provenance() | _generate(task, 1, scenes, folder, _measure_stability)
        if arrangement == "heap":
            return commands.provenance() | _pour(*_BRACKETS_M[pool], scenes, folder)
        objects = os.path.expandvars(_POOLS[pool]) if pool in _POOLS else write_jointed_objects(folder / "pool")
        task = _TASKS[arrangement] | {"objects": objects}
        result = commands.provenance() | _generate(task, 16, scenes, folder, _measure_pile)
        if drop and arrangement == "pile":
            result |= _drop(sorted(folder.glob("scene_*.json")))
        return result | (_count_attempts(task, episodes, open_loop) if episodes and open_loop else {})

    results = commands.measure_methods(_CASES, cases, measure, out / "clutter_arrangements.json")
    names = dict.fromkeys(name for result in results.values() for name in result if name not in ("commit", "hardware"))
    rows = [[name, *(result.get(name) for result in results.values())] for name in names]
    print(tabulate(rows, ["", *results], "github"))


def _measure_pile(path: Path) -> dict[str, float]:
    return scene_check.measure(path) | {"survives_3_deg": scene_check.survives_tilt(path)}


def _measure_stability(path: Path) -> dict[str, float]:
    return {"stable": scene_check.is_stable(path)}


def _pour(length_m: float, thickness_m: float, tote_m: tuple[float, float], count: int, folder: Path) -> dict[str, Any]:
    pool, tote = write_bracket(folder / "pool", length_m, thickness_m), write_tote(folder / "tote.stl", tote_m)
    meshes = trimesh.load_mesh(pool / "bracket.stl"), trimesh.load_mesh(tote)
    task = _HEAP | {"num_objects": 30, "objects": pool, "support": tote}
    return _generate(task, 1, count, folder, lambda path: measure_heap(path, *meshes) | _measure_stability(path))


def _generate(
    task: dict[str, Any], untimed: int, count: int, folder: Path, measure: Callable[[Path], dict[str, float]]
) -> dict[str, Any]:
    """The first `untimed` scenes prepare the pool, compile the kernels and write the objects' files."""
    from cluttergen.generation import generate

    generate(**task, count=untimed, out=folder, num_workers=0)
    started = time.process_time()
    generate(**task, count=untimed + count, out=folder, num_workers=0)
    seconds = time.process_time() - started
    generate(**task, count=untimed + count, out=folder, num_workers=0, formats=["mjcf"])
    paths = sorted(folder.glob("scene_*.json"))[untimed:]
    with quiet_stdout(discard=True):
        judged = [measure(path) for path in paths]
    stable = int(sum(scene["stable"] for scene in judged))
    in_mujoco = sum(scene_check.mujoco_drift_m(path.with_suffix(".xml")) <= 0.005 for path in paths)
    figures = {
        name: float((np.max if name == "float_mm" else np.mean)([s[name] for s in judged])) for name in judged[0]
    }
    return {
        "scenes": count,
        **figures,
        "stable_ci95": wilson_interval(stable, count),
        "stable_in_mujoco": in_mujoco / count,
        "stable_in_mujoco_ci95": wilson_interval(in_mujoco, count),
        "cpu_s_a_stable_scene": seconds / max(stable, 1),
    }


def _drop(paths: list[Path]) -> dict[str, Any]:
    """Drop each scene's own source files between walls, wait, take the walls away, and check. Loading is not timed."""
    rng, seconds, stable, tries = np.random.default_rng(0), 0.0, 0, 0
    while stable < _DROPPED_SCENES and tries < _DROP_TRIES:
        path = paths[tries % len(paths)]
        scene, tries = json.loads(path.read_text()), tries + 1
        with quiet_stdout(discard=True), scene_check.fresh_world() as world:
            support = scene_check.load_entry(scene["support"], path.parent, world, fixed=True)
            bodies = [scene_check.load_entry(entry, path.parent, world, fixed=False) for entry in scene["objects"]]
            started = time.process_time()
            stable += _drop_once(support, bodies, scene["support"]["half_extents"], world, rng)
            seconds += time.process_time() - started
    return {"dropped_stable": f"{stable} of {tries}", "dropped_cpu_s_a_stable_scene": seconds / max(stable, 1)}


def _drop_once(support: int, bodies: list[int], half_m: list[float], world: int, rng: np.random.Generator) -> bool:
    shape = pybullet.createCollisionShape(pybullet.GEOM_BOX, halfExtents=(5, 5, 5), physicsClientId=world)
    places = [side * (5 + half_m[axis]) * np.eye(3)[axis] for axis in (0, 1) for side in (1, -1)]
    walls = [pybullet.createMultiBody(0, shape, basePosition=place, physicsClientId=world) for place in places]
    for index, body in enumerate(bodies):
        pybullet.resetBasePositionAndOrientation(body, (0, 0, 10 + index), (0, 0, 0, 1), world)
    for index, body in enumerate(bodies):
        # As low as it fits, since a long fall takes longer to settle.
        for height_m in np.arange(2 * half_m[2] + 0.05, 5, 0.01):
            position = (*rng.uniform(-0.7, 0.7, 2) * half_m[:2], height_m)
            pybullet.resetBasePositionAndOrientation(body, position, Rotation.random(rng=rng).as_quat(), world)
            others = support, *walls, *bodies[:index]
            if not any(pybullet.getClosestPoints(body, other, 0, physicsClientId=world) for other in others):
                break
    _wait(bodies, world)
    for wall in walls:
        pybullet.removeBody(wall, world)
    _wait(bodies, world)
    is_on_table = scene_check.positions(bodies, world)[:, 2].min() > half_m[2]
    return bool(is_on_table and scene_check.stays_put(support, bodies, world))


def _wait(bodies: list[int], world: int) -> None:
    """Until all is still or something has fallen off, and for at most 3 s."""
    now = scene_check.positions(bodies, world)
    for _ in range(30):
        for _ in range(24):
            pybullet.stepSimulation(world)
        before, now = now, scene_check.positions(bodies, world)
        if np.abs(now - before).max() < _STILL_M or now[:, 2].min() < 0:
            return


def _count_attempts(task: dict[str, Any], episodes: int, open_loop: Path) -> dict[str, Any]:
    from cluttergen.evaluation import evaluate

    policies: dict[str, dict[str, Any]] = {
        "shipped": {"episodes": episodes},
        "open_loop": {"episodes": episodes, "checkpoint": open_loop},
        "untrained": {"episodes": episodes // 4, "policy": "untrained"},
        "rrs": {"episodes": episodes // 4, "policy": "rrs"},
    }
    figures = {}
    for name, settings in policies.items():
        rows = evaluate(**task | settings, num_workers=0).rows
        attempts, placed = (np.array([row[column] for row in rows]) for column in ("attempts", "placed"))
        picks = np.random.default_rng(0).integers(len(rows), size=(2000, len(rows)))
        low, high = np.quantile(attempts[picks].sum(1) / placed[picks].sum(1), [0.025, 0.975])
        figures[f"attempts_an_object_{name}"] = f"{attempts.sum() / placed.sum():.2f} ({low:.2f} to {high:.2f})"
        figures[f"stable_episodes_{name}"] = f"{sum(row['success'] for row in rows)} of {len(rows)}"
    return figures


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(clutter_arrangements)
