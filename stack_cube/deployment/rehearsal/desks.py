"""What lies on a rehearsal's desk: the cubes or not, and everyday things that a camera could take for them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stack_cube.config.deployment import DeskKind

CUBES = ("red", "green")
_OTHER_COLOURS = ("blue", "yellow")
_SHAPES = ("bottle cap", "roll of tape", "ball", "marker", "note", "eraser", "tin", "big block", "die")


class Prop(NamedTuple):
    name: str
    colour: str
    geoms: list[dict[str, Any]]
    """MuJoCo's attributes, about the prop's centre."""
    radius_m: float
    """Of a circle round it on the table."""
    half_height_m: float


class Desk(NamedTuple):
    cubes: tuple[str, ...] = CUBES
    props: Sequence[Prop] = ()
    covered_camera: int | None = None


def random_desk(kind: DeskKind, rng: np.random.Generator) -> Desk:
    def props(*colours: str) -> list[Prop]:
        return [_random_prop(str(rng.choice(_SHAPES)), colour, rng) for colour in colours]

    present, absent = rng.permutation(CUBES).tolist()
    match kind:
        case "cubes":
            return Desk()
        case "cluttered":
            return Desk(props=props(*CUBES, *rng.choice(CUBES + _OTHER_COLOURS, 2).tolist()))
        case "missing":
            look_alike, other_cube = props(absent), _random_prop("cube", str(rng.choice(_OTHER_COLOURS)), rng)
            return Desk((present,), [(), look_alike, [other_cube]][rng.integers(3)])
        case "look-alikes":
            return Desk((), props(*CUBES, *CUBES[: rng.integers(3)]))
        case "covered":
            return Desk(covered_camera=int(rng.integers(2)))


def _random_prop(kind: str, colour: str, rng: np.random.Generator) -> Prop:
    def half_sizes(lowest_mm: Any, highest_mm: Any) -> np.ndarray:
        return np.atleast_1d(rng.uniform(lowest_mm, highest_mm)) / 2000

    if kind == "roll of tape":
        radius, height = half_sizes((40, 15), (70, 25))
        sides = [
            {
                "type": "box",
                "size": (0.15 * radius, 0.2 * radius, height),
                "pos": (0.85 * radius * np.cos(angle), 0.85 * radius * np.sin(angle), 0),
                "euler": (0, 0, angle),
            }
            for angle in np.arange(16) * np.pi / 8
        ]
        return Prop(kind, colour, sides, radius, height)
    if kind == "ball":
        (radius,) = half_sizes(25, 55)
        return Prop(kind, colour, [{"type": "sphere", "size": radius}], radius, radius)
    if kind in ("bottle cap", "tin"):
        radius, height = half_sizes((26, 10), (40, 17)) if kind == "bottle cap" else half_sizes((35, 45), (60, 70))
        return Prop(kind, colour, [{"type": "cylinder", "size": (radius, height)}], radius, height)
    sizes = {
        "marker": half_sizes((70, 12, 12), (110, 18, 18)),
        "note": half_sizes((30, 30, 2), (50, 50, 4)),
        "eraser": half_sizes((40, 18, 10), (60, 26, 15)),
        "big block": half_sizes(50, 60).repeat(3),
        "cube": half_sizes(27, 33).repeat(3),
        "die": half_sizes(12, 16).repeat(3),
    }[kind]
    return Prop(kind, colour, [{"type": "box", "size": sizes}], np.hypot(*sizes[:2]), sizes[2])
