"""A rigid object as plain data, which any simulator can build and a checkpoint can hold."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import trimesh

from stack_cube.assets.arm_model import Colour

CUBE_M = 0.03
COLOURS: dict[str, Colour] = {"red": (0.85, 0.02, 0.02), "green": (0.02, 0.7, 0.04)}
"""In linear light, as all of an object's colours are."""

Box = tuple[tuple[float, ...], tuple[float, ...]]
"""Its centre and its half size."""
Shape = Box | bytes
"""A box, or the content of an OBJ file."""

_ALIKE_COLOURS, _ALIKE_SIZES = 0.2, 1.35


@dataclass(frozen=True)
class ObjectModel:
    """An object as it rests on the table. Its origin is over its grasp or, for a target, over its middle."""

    name: str
    visuals: tuple[tuple[Colour, Shape], ...]
    """The largest first."""
    collisions: tuple[Shape, ...]
    """Each is convex. An object with none, such as a mark, stays where it is put."""
    size_m: tuple[float, ...]
    radius_m: float
    """Of the circle about its origin that holds it, seen from above."""
    thickness_m: float
    """The height of its top or, for a target that is a container, of its floor. Its origin lies at half of that."""
    width_m: float = CUBE_M
    """Between the fingers, which close along its x axis."""
    symmetry: int = 4
    """At how many yaws in a full turn it can be grasped alike; 0 if it is round."""
    support_radius_m: float = CUBE_M / 2
    """Of the circle about its origin within which another object can rest on it or in it."""
    floor_rise_m: float = 0.0
    """How far a curved floor, such as a bowl's, rises within that circle."""
    density_kg_m3: float = 1000.0
    friction: tuple[float, float] = (2.0, 1.5)
    """Static and dynamic."""
    randomized: bool = False
    """Whether `--randomize` varies its size, density and friction."""
    description: str = ""
    """What messages call it, if not its `name`."""

    @property
    def label(self) -> str:
        return self.description or self.name.replace("_", " ")

    @property
    def colour(self) -> Colour:
        """That of its largest part."""
        return self.visuals[0][0]

    @property
    def is_cube(self) -> bool:
        return len(self.collisions) == 1 and not self.is_mesh and len(set(self.size_m)) == 1

    @property
    def height_m(self) -> float:
        return self.size_m[2]

    @property
    def is_hollow(self) -> bool:
        return self.height_m > self.thickness_m + 0.003

    @property
    def is_mesh(self) -> bool:
        return any(isinstance(shape, bytes) for shape in self.collisions)

    def could_pass_for(self, sizes_m: np.ndarray) -> np.ndarray:
        """Whether each of these sizes [..., 3] is too near its own for the cameras to tell them apart."""
        return (np.abs(np.log(np.sort(sizes_m) / np.sort(self.size_m))) < np.log(_ALIKE_SIZES)).all(-1)

    def looks_like(self, other: "ObjectModel") -> bool:
        """Whether the two have about the same main colour and size. In a small image, finer shapes are lost."""
        same_colour = np.linalg.norm(np.sqrt(self.colour) - np.sqrt(other.colour)) < _ALIKE_COLOURS
        return bool(same_colour and self.could_pass_for(np.array(other.size_m)))


def as_mesh(shape: Shape) -> trimesh.Trimesh:
    if isinstance(shape, bytes):
        return trimesh.load_mesh(io.BytesIO(shape), "obj", process=False)
    return trimesh.creation.box(2 * np.array(shape[1])).apply_translation(shape[0])


def from_boxes(name: str, colour: Colour, boxes: Sequence[Box], thickness_m: float, **fields: Any) -> ObjectModel:
    """An object of one colour. `fields` are any others of `ObjectModel`."""
    centres, half_sizes = np.array(boxes).swapaxes(0, 1)
    size_m = (centres + half_sizes).max(0) - (centres - half_sizes).min(0)
    radius_m = float(np.linalg.norm((np.abs(centres) + half_sizes)[:, :2], axis=1).max())
    defaults: dict[str, Any] = {
        "collisions": tuple(boxes),
        "size_m": tuple(size_m.tolist()),
        "width_m": float(size_m[0]),
    }
    return ObjectModel(
        name, tuple((colour, box) for box in boxes), radius_m=radius_m, thickness_m=thickness_m, **defaults | fields
    )


def cube(name: str, colour: Colour, side_m: float = CUBE_M, **fields: Any) -> ObjectModel:
    box = (0, 0, 0), (side_m / 2,) * 3
    return from_boxes(name, colour, [box], side_m, support_radius_m=side_m / 2, randomized=True, **fields)


def mark(colour: Colour, side_m: float) -> ObjectModel:
    """A square that is painted on the table."""
    return from_boxes("mark", colour, [((0, 0, 0), (side_m / 2, side_m / 2, 0.0005))], 0.0, collisions=())
