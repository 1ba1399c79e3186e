"""Objects as their files describe them: one rigid body each."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from common.errors import UserError
from common.geometry.convex_decomposition import convex_hull
from common.geometry.meshes import Model, join
from common.geometry.urdf import Urdf

Friction = dict[str, float]
"""The coefficients that a link's `<contact>` states, by their tags."""

FRICTION_TAGS = ("lateral_friction", "rolling_friction", "spinning_friction")
INERTIA_KEYS = ("ixx", "ixy", "ixz", "iyy", "iyz", "izz")
_FARTHEST_SIZES = 1000
"""Farther from its origin, an object loses its shape in the single precision of renderers and exports."""
_DENSITY_KG_M3 = 300.0
"""Of a plain mesh's hull. Household things are mostly hollow."""


@dataclass(frozen=True)
class Source:
    """An object as its files describe it, in metres and z up, with its joints held at their lower limits."""

    pieces: list[trimesh.Trimesh]
    """Each collides as its convex hull."""
    look: Model
    """What is drawn, with its materials and textures."""
    mass_kg: float
    centre_of_mass_m: np.ndarray
    colour: tuple[float, ...] | None = None
    joints: dict[str, float] = field(default_factory=dict)
    frictions: list[Friction] = field(default_factory=list)
    """One for each piece, or none."""
    stated_inertia: np.ndarray | None = None
    """[3, 3] about the centre of mass, in the source's axes. None if the file states none that a body could have."""
    unpadded: list[int] = field(default_factory=list)
    """The pieces that are boxes, spheres or capsules in the file. PyBullet pads all other shapes by a margin."""

    @property
    def visual(self) -> trimesh.Trimesh:
        return join(self.look.shapes())


def solid(pieces: list[trimesh.Trimesh], colour: tuple[float, ...] | None = None, look: Model | None = None) -> Source:
    """An object with no stated mass: its hull is taken to be filled evenly."""
    hull = convex_hull(join(pieces).vertices)
    return Source(pieces, look or Model(pieces), _DENSITY_KG_M3 * hull.volume, hull.center_mass, colour)


def from_urdf(urdf: Urdf, scale: float, joints: dict[str, float] | None = None) -> Source:
    """Join a URDF's links into one body. `joints` are as in a scene file, and by default at their lower limits."""
    joints, travel = joint_positions(urdf, scale, {}) if joints is None else joints, _travels(urdf, scale)
    positions = {name: position / travel[name] for name, position in joints.items() if name in travel}
    poses = {link: np.diag([scale] * 3 + [1]) @ pose for link, pose in urdf.poses(positions).items()}
    contacts = {tag: urdf.contacts(tag) for tag in FRICTION_TAGS}
    pieces, frictions, visuals, masses, centres, inertias = list[trimesh.Trimesh](), [], [], [], [], []
    stated, unpadded = _stated_inertias(urdf), list[int]()
    colour_areas: Counter[tuple[float, ...]] = Counter()
    for link, pose in poses.items():
        shapes = list[trimesh.Trimesh]()
        for element, geometry in zip(urdf.links[link].collisions, urdf.geometries(link, "collision"), strict=True):
            unpadded += [len(pieces) + len(shapes)] * (element.name in ("box", "sphere", "capsule"))
            shapes += geometry.model.shapes()
        pieces += [shape.apply_transform(pose) for shape in shapes]
        frictions += [{tag: values[link] for tag, values in contacts.items() if link in values}] * len(shapes)
        for geometry in urdf.geometries(link, "visual"):
            visuals += [piece.apply_transform(pose) for piece in geometry.model.pieces]
            if colour := geometry.colour:
                colour_areas[colour] += sum(piece.area for piece in geometry.model.pieces)
        inertial = urdf.links[link].inertial
        masses.append((inertial.mass or 0.0) if inertial else _unstated_mass_kg(urdf, link))
        frame = pose @ inertial.origin if inertial else pose
        centres.append(frame[:3, 3])
        # `frame` includes the scale, by whose square the moments grow.
        filled = box_inertia(masses[-1], join(shapes).extents if shapes else np.zeros(3))
        inertias.append(frame[:3, :3] @ stated[link] @ frame[:3, :3].T if link in stated else filled)
    if not pieces:
        raise UserError(f"{urdf.path} has no <collision> shape; add one, or use its mesh as a plain file")
    if min([*masses, *(value for friction in frictions for value in friction.values())]) < 0:
        raise UserError(f"{urdf.path} has a negative mass or friction; correct it")
    centre_of_mass_m = np.average(centres, axis=0, weights=masses if sum(masses) > 0 else None)
    colour = max(colour_areas, key=colour_areas.__getitem__, default=None)
    whole = join(pieces)
    if np.abs(whole.bounds).max() > _FARTHEST_SIZES * whole.extents.max():
        raise UserError(f"the shapes of {urdf.path} are too far from its origin to simulate; move them nearer to it")
    arms = np.subtract(centres, centre_of_mass_m)
    second_moments = (arms.T * masses) @ arms
    inertia = sum(inertias) + np.trace(second_moments) * np.eye(3) - second_moments
    is_stated = stated and _is_possible(inertia, sum(masses), whole.vertices - centre_of_mass_m)
    look, inertia = Model(visuals or pieces), inertia if is_stated else None
    return Source(pieces, look, sum(masses), centre_of_mass_m, colour, joints, frictions, inertia, unpadded)


def box_inertia(mass_kg: float, sides_m: np.ndarray) -> np.ndarray:
    return np.diag(mass_kg / 12 * (np.square(sides_m).sum() - np.square(sides_m)))


def principal_axes(inertia: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The principal moments, and the quaternion (x, y, z, w) of their axes."""
    moments, axes = np.linalg.eigh(inertia)
    # A flat body's rounded moments can just break the triangle inequality, and MuJoCo then refuses them.
    moments[2] = min(moments[2], 0.99999 * moments[:2].sum())
    return moments, Rotation.from_matrix(axes * np.linalg.det(axes)).as_quat()


def joint_positions(urdf: Urdf, scale: float, chosen: dict[str, float]) -> dict[str, float]:
    """As a scene file has them. A joint that is not `chosen`, and mimics no other, is at its lower limit."""
    travel = _travels(urdf, scale)
    lowest = {joint.name: joint.limit.lower for joint in urdf.joints if joint.type != "continuous"}
    positions = urdf.with_mimics(lowest | {name: position / travel[name] for name, position in chosen.items()})
    return {name: position * travel[name] for name, position in positions.items()}


def _travels(urdf: Urdf, scale: float) -> dict[str, float]:
    """PyBullet scales a slide's travel with the body."""
    return {joint.name: scale if joint.type == "prismatic" else 1.0 for joint in urdf.joints}


def _unstated_mass_kg(urdf: Urdf, link: str) -> float:
    """The mass of a link with no `<inertial>`. PyBullet gives each 1 kg, but a mere frame weighs nothing.

    A file that states no mass at all, as PartNet-Mobility's, relies on that 1 kg for the frames that carry its parts.
    """
    if urdf.links[link].collisions:
        return 1.0
    is_carrier = link != "world" and any(joint.parent == link for joint in urdf.joints)
    states_masses = any(other.inertial for other in urdf.links.values())
    return float(not states_masses and (is_carrier or bool(urdf.links[link].visuals)))


def _stated_inertias(urdf: Urdf) -> dict[str, np.ndarray]:
    """[3, 3] in its inertial frame, for each link whose `<inertia>` is not all zeros."""
    tensors = {}
    for link in urdf.xml.findall("link"):
        if (element := link.find("inertial/inertia")) is not None:
            try:
                xx, xy, xz, yy, yz, zz = (float(element.get(key, 0)) for key in INERTIA_KEYS)
            except ValueError:
                raise UserError(f"{urdf.path} has an <inertia> that is not made of numbers; correct it") from None
            tensors[link.attrib["name"]] = np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
    return {link: tensor for link, tensor in tensors.items() if tensor.any()}


def _is_possible(inertia: np.ndarray, mass_kg: float, vertices: np.ndarray) -> bool:
    """Whether a body of that mass and size could have it. Many files have a placeholder, such as 1 on each axis."""
    if not np.isfinite(inertia).all():
        return False
    least, middle, most = np.linalg.eigvalsh(inertia)
    return bool(least > 0 and most <= min(1.01 * (least + middle), mass_kg * np.square(vertices).sum(1).max()))
