"""What lies on a rehearsal's desk: the task's objects or not, and everyday things that could be taken for them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stack_cube.assets.arm_model import Colour
from stack_cube.assets.object_model import COLOURS, ObjectModel
from stack_cube.assets.shades import has_hue, shades_of
from stack_cube.config.deployment import DeskKind
from stack_cube.task.rig import RigObjects

ROLES = ("object", "target")
_OTHER_COLOURS = (*COLOURS.values(), (0.01, 0.05, 0.7), (0.85, 0.7, 0.01))
_SHAPES = ("bottle cap", "roll of tape", "ball", "marker", "note", "eraser", "tin", "big block", "die")


class Prop(NamedTuple):
    name: str
    colour: Colour
    geoms: list[dict[str, Any]]
    """MuJoCo's attributes, about the prop's centre."""
    radius_m: float
    """Of a circle round it on the table."""
    half_height_m: float


class Desk(NamedTuple):
    present: tuple[str, ...] = ROLES
    props: Sequence[Prop] = ()
    covered_camera: int | None = None


def random_desk(kind: DeskKind, objects: RigObjects, rng: np.random.Generator) -> Desk:
    own = [model.colour for model in objects.both]
    middle = np.full(3, 0.5)
    others = [colour for colour in _OTHER_COLOURS if not any(has_hue(shades_of(colour, middle), its) for its in own)]

    def props(*colours: Colour) -> list[Prop]:
        return [_look_alike(colour, objects, rng) for colour in colours]

    def any_of(colours: list[Colour], count: int) -> list[Colour]:
        return [colours[index] for index in rng.integers(len(colours), size=count)]

    match kind:
        case "clear":
            return Desk()
        case "cluttered":
            return Desk(props=props(*own, *any_of(own + others, 2)))
        case "missing":
            absent = int(rng.integers(1 + objects.needs_target))
            in_its_place = (), props(own[absent]), [_random_prop("cube", any_of(others, 1)[0], rng)]
            return Desk((ROLES[1 - absent],), in_its_place[rng.integers(3)])
        case "look-alikes":
            return Desk((), props(*own, *own[: rng.integers(3)]))
        case "covered":
            return Desk(covered_camera=int(rng.integers(2)))


def _look_alike(colour: Colour, objects: RigObjects, rng: np.random.Generator) -> Prop:
    """A prop of that colour. One that is about the size of a mesh of that colour might be the very thing."""
    while True:
        prop = _random_prop(str(rng.choice(_SHAPES)), colour, rng)
        if not any(model.colour == colour and _has_its_size(prop, model) for model in objects.both):
            return prop


def _has_its_size(prop: Prop, model: ObjectModel) -> bool:
    size = prop.geoms[0]["size"] if len(prop.geoms) == 1 and prop.geoms[0]["type"] == "box" else None
    sides = 2 * np.array((prop.radius_m, prop.radius_m, prop.half_height_m) if size is None else size)
    return not model.is_cube and bool(model.could_pass_for(sides))


def _random_prop(kind: str, colour: Colour, rng: np.random.Generator) -> Prop:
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
