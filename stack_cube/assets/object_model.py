"""A rigid object as plain data, which any simulator can build and a checkpoint can hold."""

from dataclasses import dataclass

from stack_cube.assets.arm_model import Colour

CUBE_M = 0.03
COLOURS: dict[str, Colour] = {"red": (0.85, 0.02, 0.02), "green": (0.02, 0.7, 0.04)}
"""In linear light, as all of an object's colours are."""

Box = tuple[tuple[float, ...], tuple[float, ...]]
"""Its centre and its half size."""


@dataclass(frozen=True)
class ObjectModel:
    """An object as it rests on the table. One with no `collisions`, such as a mark, stays where it is put."""

    name: str
    visuals: tuple[tuple[Colour, Box], ...]
    collisions: tuple[Box, ...]
    thickness_m: float
    """The height of its top or, for a container, of its floor. Its origin lies at half of that."""
    density_kg_m3: float = 1000.0
    friction: tuple[float, float] = (2.0, 1.5)
    """Static and dynamic."""
    randomized: bool = False
    """Whether `--randomize` varies its size, density and friction."""


def cube(name: str, colour: Colour) -> ObjectModel:
    box = (0, 0, 0), (CUBE_M / 2,) * 3
    return ObjectModel(name, ((colour, box),), (box,), CUBE_M, randomized=True)


def mark(colour: Colour, side_m: float) -> ObjectModel:
    """A square that is painted on the table."""
    return ObjectModel("mark", ((colour, ((0, 0, 0), (side_m / 2, side_m / 2, 0.0005))),), (), 0.0)
