"""A pool of heavy and jointed things among light ones, written as URDFs. No policy is trained on it."""

from pathlib import Path
from typing import NamedTuple

Vector = tuple[float, float, float]


class Link(NamedTuple):
    size: tuple[float, ...]
    """A box's three sides, or a cylinder's radius and length."""
    mass_kg: float
    centre: Vector = (0, 0, 0)
    joint: str = "fixed"
    """How it hangs on the first link."""
    anchor: Vector = (0, 0, 0)
    axis: Vector = (0, 1, 0)
    limits: tuple[float, float] = (0, 1.5)


OBJECTS = {
    "laptop": [
        Link((0.16, 0.22, 0.014), 1.0),
        Link((0.006, 0.22, 0.15), 0.4, (0, 0, 0.075), "revolute", (-0.08, 0, 0.007), limits=(-0.2, 1.5)),
    ],
    "kettle": [
        Link((0.065, 0.14), 1.2),
        Link((0.045, 0.012), 0.2, (0.045, 0, 0.006), "revolute", (-0.045, 0, 0.07), (0, -1, 0)),
        Link((0.04, 0.02, 0.09), 0.1, anchor=(-0.08, 0, 0.01)),
    ],
    "drawer_box": [
        Link((0.12, 0.14, 0.07), 1.0),
        Link((0.1, 0.12, 0.04), 1.0, (0.03, 0, 0), "prismatic", axis=(1, 0, 0), limits=(0, 0.08)),
    ],
    "stapler": [
        Link((0.14, 0.035, 0.015), 1.0),
        Link((0.13, 0.03, 0.02), 1.0, (0.065, 0, 0.012), "revolute", (-0.065, 0, 0.01), (0, -1, 0), (0.15, 0.6)),
    ],
    "pliers": [
        Link((0.17, 0.018, 0.012), 0.15),
        Link((0.17, 0.018, 0.012), 0.15, (-0.04, 0, 0), "revolute", (0.04, 0, 0), (0, 0, 1), (0.35, 0.9)),
    ],
    "capped_bottle": [
        Link((0.035, 0.16), 1.0),
        Link((0.016, 0.025), 1.0, joint="revolute", anchor=(0, 0, 0.09), axis=(0, 0, 1)),
    ],
    "brick": [Link((0.19, 0.09, 0.055), 2.5)],
    "weight": [Link((0.07, 0.03), 3.0)],
    "book": [Link((0.2, 0.13, 0.025), 0.45)],
    "sponge": [Link((0.09, 0.06, 0.03), 0.01)],
    "card_box": [Link((0.09, 0.065, 0.02), 0.09)],
    "tube": [Link((0.02, 0.1), 0.04)],
}


def write_jointed_objects(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, links in OBJECTS.items():
        parts = [_link(index, link) + (_joint(index, link) if index else "") for index, link in enumerate(links)]
        (folder / f"{name}.urdf").write_text(f'<robot name="{name}">{"".join(parts)}</robot>\n', encoding="utf-8")
    return folder


def _link(index: int, link: Link) -> str:
    is_box, origin = len(link.size) == 3, f'<origin xyz="{_words(link.centre)}"/>'
    shape = f'box size="{_words(link.size)}"' if is_box else f'cylinder radius="{link.size[0]}" length="{link.size[1]}"'
    inertia = '<inertia ixx="1e-3" iyy="1e-3" izz="1e-3" ixy="0" ixz="0" iyz="0"/>'
    shapes = "".join(f"<{tag}>{origin}<geometry><{shape}/></geometry></{tag}>" for tag in ("visual", "collision"))
    inertial = f'<inertial>{origin}<mass value="{link.mass_kg}"/>{inertia}</inertial>'
    return f'<link name="link_{index}">{inertial}{shapes}</link>'


def _joint(index: int, link: Link) -> str:
    return (
        f'<joint name="joint_{index}" type="{link.joint}"><parent link="link_0"/><child link="link_{index}"/>'
        f'<origin xyz="{_words(link.anchor)}"/><axis xyz="{_words(link.axis)}"/>'
        f'<limit lower="{link.limits[0]}" upper="{link.limits[1]}" effort="10" velocity="1"/></joint>'
    )


def _words(numbers: tuple[float, ...]) -> str:
    return " ".join(map(str, numbers))
