"""Judges a heap of one kind of part on the user's own meshes. It shares no code with the generator."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import open3d
import trimesh
from scipy.spatial.transform import Rotation

_EDGE_SPACING_M = 0.0002


def measure_heap(path: Path, part: trimesh.Trimesh, support: trimesh.Trimesh) -> dict[str, float]:
    """The shares of parts that lean by over 10° and that reach 3 mm into another's hull, and the widest gap."""
    scene = json.loads(path.read_text())
    poses = [_matrix(entry) for entry in (*scene["objects"], scene["support"])]
    # Either centre of mass counts: the solid's, and that of its hull, which is what a plain mesh is given.
    rests = [part.compute_stable_poses(centre)[0] for centre in (part.center_mass, part.convex_hull.center_mass)]
    ups = np.vstack(rests)[:, 2, :3]
    leaning = [(ups @ pose[2, :3]).max() < np.cos(np.radians(10)) for pose in poses[:-1]]
    casters = [_caster(mesh) for mesh in (part, support, part.convex_hull)]
    edges, count = _edge_points(part), len(poses) - 1
    gaps_m, depths_m = np.full((count, count + 1), np.inf), np.zeros((count, count))
    for one, other in ((one, other) for one in range(count) for other in range(count + 1) if one != other):
        relative = np.linalg.inv(poses[other]) @ poses[one]
        points = trimesh.transform_points(edges, relative).astype(np.float32)
        if other == count:
            gaps_m[one, other] = casters[1].compute_distance(points).numpy().min()
        elif np.linalg.norm(relative[:3, 3]) < 2 * np.linalg.norm(part.vertices, axis=1).max():
            gaps_m[one, other] = casters[0].compute_distance(points).numpy().min()
            depths_m[one, other] = -casters[2].compute_signed_distance(points[::10]).numpy().min()
    # Two meshes come nearest at an edge of one or of the other.
    nearest_m = np.minimum(gaps_m.min(1), gaps_m[:, :count].min(0))
    nested = (np.maximum(depths_m, depths_m.T) > 0.003).any(1)
    return {"leaning": float(np.mean(leaning)), "nested": float(nested.mean()), "float_mm": 1000 * nearest_m.max()}


def _matrix(entry: dict) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_quat(entry["quaternion_xyzw"]).as_matrix(), entry["position"]
    return pose


def _caster(mesh: trimesh.Trimesh) -> Any:
    caster: Any = open3d.t.geometry.RaycastingScene(nthreads=1)
    caster.add_triangles(mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint32))
    return caster


def _edge_points(mesh: trimesh.Trimesh) -> np.ndarray:
    ends = mesh.vertices[mesh.face_adjacency_edges[mesh.face_adjacency_angles > 0.01]]
    return np.vstack([np.linspace(a, b, int(np.linalg.norm(a - b) / _EDGE_SPACING_M) + 2) for a, b in ends])
