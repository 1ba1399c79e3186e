"""An arm as the files that the simulator loads."""

import copy
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import trimesh

from common.storage.files import cached_files

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
REST_POSE = (0.0, -0.8, 0.8, 0.9, 0.0, 0.6)
FOLDED_POSE = (0.0, -1.68, 1.55, 0.85, 0.0, -0.1)
TOOL_IN_GRIPPER_M = (0.011, 0.0, -0.093)
"""The middle of a grasp, in the frame of the link that `wrist_roll` turns. The fingers point along -z."""

URDF_NAME = "so101.urdf"

Colour = tuple[float, ...]


@dataclass(frozen=True)
class ArmModel:
    """A URDF and its meshes, by file name. It is small enough to travel in a checkpoint."""

    files: dict[str, bytes]

    @property
    def urdf_path(self) -> Path:
        return cached_files("arms", self.files) / URDF_NAME


def assemble(
    skeleton: ElementTree.Element,
    visuals: dict[str, dict[Colour, trimesh.Trimesh]],
    collisions: dict[str, list[trimesh.Trimesh]],
) -> ArmModel:
    """The links, masses and joints of the URDF `skeleton`, with these meshes in place of its own."""
    robot = ElementTree.Element("robot", name="so101")
    files: dict[str, bytes] = {}

    def add_mesh(link: ElementTree.Element, tag: str, mesh: trimesh.Trimesh) -> ElementTree.Element:
        name, element = f"{len(files)}.obj", ElementTree.SubElement(link, tag)
        files[name] = faceted_obj(mesh)
        ElementTree.SubElement(ElementTree.SubElement(element, "geometry"), "mesh", filename=name)
        return element

    for source in skeleton.findall("link"):
        link = ElementTree.SubElement(robot, "link", name=source.attrib["name"])
        link.extend(copy.deepcopy(source.findall("inertial")))
        for colour, mesh in visuals.get(source.attrib["name"], {}).items():
            material = ElementTree.SubElement(add_mesh(link, "visual", mesh), "material", name=f"colour_{len(files)}")
            ElementTree.SubElement(material, "color", rgba=" ".join(map(str, (*colour, 1))))
        for hull in collisions.get(source.attrib["name"], []):
            add_mesh(link, "collision", hull)
    robot.extend(copy.deepcopy(skeleton.findall("joint")))
    return ArmModel(files | {URDF_NAME: ElementTree.tostring(robot)})


def faceted_obj(mesh: trimesh.Trimesh) -> bytes:
    """With a normal for each face, so that flat sides are lit as flat."""
    lines = [f"v {x:.5f} {y:.5f} {z:.5f}" for x, y, z in mesh.vertices]
    normals, which = np.unique(mesh.face_normals.round(2) + 0.0, axis=0, return_inverse=True)
    lines += [f"vn {x:g} {y:g} {z:g}" for x, y, z in normals]
    lines += [f"f {a}//{n} {b}//{n} {c}//{n}" for (a, b, c), n in zip(mesh.faces + 1, which.ravel() + 1, strict=True)]
    return "\n".join([*lines, ""]).encode()
