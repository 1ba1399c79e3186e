"""How often the arm's scripted expert puts made-up everyday objects into a tray and a bowl."""

import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import trimesh
import tyro
from tabulate import tabulate
from trimesh import creation
from trimesh.visual import ColorVisuals

from benchmarks import commands
from common.errors import reporting_errors
from common.evaluation import run_episodes
from common.geometry.meshes import join
from common.storage.files import make_folder
from stack_cube.assets.built_in import built_in_arm
from stack_cube.assets.kinematics import Kinematics
from stack_cube.assets.object_files import load_objects
from stack_cube.assets.object_model import ObjectModel
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.vector.cpu_vec_env import CpuVecEnv


def _turned(*profile: tuple[float, float], sections: int = 32) -> trimesh.Trimesh:
    """A solid of revolution, from the radius and the height of each corner."""
    return creation.revolve(np.array(profile, float), sections=sections)


def _boxes(*bounds: tuple[tuple[float, ...], ...]) -> trimesh.Trimesh:
    return join([creation.box(bounds=np.array(corners, float)) for corners in bounds])


def _mug() -> trimesh.Trimesh:
    handle = _boxes(((19, -3, 8), (33, 3, 12)), ((19, -3, 28), (33, 3, 32)), ((29, -3, 12), (33, 3, 28)))
    return join([_turned((0, 0), (20, 0), (20, 40), (17, 40), (17, 3), (0, 3)), handle])


def _banana() -> trimesh.Trimesh:
    path = [(45 * np.sin(angle), 45 * np.cos(angle), 0) for angle in np.linspace(-0.7, 0.7, 6)]
    return join([creation.cylinder(9, segment=ends, sections=8) for ends in itertools.pairwise(path)])


def _tray() -> trimesh.Trimesh:
    ends = [((x, -50, 3), (x + 3, 50, 22)) for x in (-65, 62)]
    return _boxes(((-65, -50, 0), (65, 50, 3)), *ends, *(((-62, y, 3), (62, y + 3, 22)) for y in (-50, 47)))


def _bowl() -> trimesh.Trimesh:
    outside = [(0, 0), (28, 0), (46, 10), (58, 26), (65, 45)]
    return _turned(*outside, (62, 45), (55, 27), (44, 12.5), (27, 3), (0, 3))


OBJECTS: dict[str, Callable[[], trimesh.Trimesh]] = {
    "eraser": lambda: creation.box((52, 20, 11)),
    "bottle": lambda: _turned((0, 0), (15, 0), (15, 45), (7, 56), (7, 68), (0, 68)),
    "battery": lambda: creation.cylinder(7, 50),
    "ball": lambda: creation.icosphere(2, 20),
    "bracket": lambda: _boxes(((0, 0, 0), (50, 14, 20)), ((0, 14, 0), (14, 40, 20))),
    "nut": lambda: _turned((6, 0), (15, 0), (15, 13), (6, 13), (6, 0), sections=6),
    "soap": lambda: creation.box((62, 48, 22)),
    "mug": _mug,
    "banana": _banana,
}
TARGETS = {"tray": _tray, "bowl": _bowl}
"""All are in millimetres, with z up."""
_COLOURS = {
    "mug": (40, 90, 200),
    "banana": (235, 200, 40),
    "bracket": (240, 120, 30),
    "bowl": (225, 225, 220),
    "tray": (40, 140, 150),
}


def write_coloured(folder: Path) -> None:
    """Write some of the shapes as PLY files with colours, which a policy for a rig needs."""
    for name, colour in _COLOURS.items():
        mesh = (OBJECTS | TARGETS)[name]()
        mesh.visual = ColorVisuals(mesh, vertex_colors=colour)
        mesh.export(make_folder(folder) / f"{name}.ply")


def load(folder: Path, role: str, name: str) -> ObjectModel:
    """Write one of the shapes as a CAD tool would, and read it as `--object` or `--target` does."""
    (OBJECTS | TARGETS)[name]().export(folder / f"{name}.stl")
    return load_objects(**{role: folder / f"{name}.stl"})[role]


def expert_success(episodes: int, seed: int = 0, **env_kwargs: object) -> float:
    with CpuVecEnv(env_kwargs, 0.0, min(episodes, 4)) as env:
        env.configure(EpisodeRules(images=False))
        expert = env.traits().expert(Kinematics(built_in_arm()), "top_down")
        return run_episodes(env, expert, episodes, seed)["success"].double().mean().item()


def measure(episodes: int = 20, seed: int = 1000, out: Path = commands.OUT) -> None:
    """Run `--task place` with each pair. The expert reads the true state, so this measures no learned policy.

    Args:
        episodes: For each pair, from random places and yaws.
        seed: Of the first env.
        out: Where stack_objects.json goes.
    """
    with tempfile.TemporaryDirectory() as folder:
        objects = {name: load(Path(folder), "object", name) for name in OBJECTS}
        targets = {name: load(Path(folder), "target", name) for name in TARGETS}
    rates = {
        name: {
            place: expert_success(episodes, seed, task="place", object=model, target=target)
            for place, target in targets.items()
        }
        for name, model in objects.items()
    }
    result = {**commands.provenance(), "episodes": episodes, "success_rate": rates}
    commands.keep_result(out / "stack_objects.json", "scripted expert", result)
    print(tabulate([(name, *row.values()) for name, row in rates.items()], ["object", *targets], floatfmt=".2f"))


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(measure)
