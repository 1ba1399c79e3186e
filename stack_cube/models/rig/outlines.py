"""How well a patch of colour in an image fits the outline of an object whose shape is known.

Rays from the patch's middle find its edge. The object's convex hull is projected there at several yaws, and each
outline is shifted and scaled onto the edge by least squares, as in iterative closest points.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import trimesh
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional

from stack_cube.assets.chain import register_constants, solve_3x3

_RAYS, _SAMPLES, _CORE_SAMPLES, _YAWS, _ITERATIONS = 32, 20, 4, 10, 3
_RAY_RADII = 1.9
"""A ray's length, in radii of the object's bounding sphere."""
_OPPONENTS = ((0.816, 0.0), (-0.408, 0.707), (-0.408, -0.707))
"""From RGB to a plane in which the angle is the hue."""


class KnownObject(NamedTuple):
    hull: trimesh.Trimesh
    """As it rests on the table, about its centre."""
    symmetry: int
    """How many times in a full turn it looks the same."""


class OutlineFit(NamedTuple):
    """Each is [camera, object, patch]."""

    error: Tensor
    """The root mean square distance from the edge to the outline, as a share of the outline's radius."""
    scale: Tensor
    """The patch's size, over the object's."""
    visible: Tensor
    """The share of the edge that is in the image, and not behind another object."""
    contrast: Tensor


class OutlineFitter(nn.Module):
    edges: Tensor
    radii_m: Tensor
    directions: Tensor
    steps: Tensor
    opponents: Tensor
    identity: Tensor

    def __init__(self, objects: Sequence[KnownObject]) -> None:
        super().__init__()
        bearings = 2 * np.pi * np.arange(_RAYS) / _RAYS
        edges = [_turned_edges(known) for known in objects]
        most = max(own.shape[2] for own in edges)
        register_constants(
            self,
            # Repeating an edge changes no outline, and lets all objects be fitted at once.
            edges=[
                np.pad(own, ((0, 0), (0, 0), (0, most - own.shape[2]), (0, 0)), "edge").reshape(_YAWS, -1, 3)
                for own in edges
            ],
            radii_m=[np.linalg.norm(known.hull.vertices, axis=1).max() for known in objects],
            directions=np.column_stack([np.cos(bearings), np.sin(bearings)]),
            steps=(np.arange(_SAMPLES) + 0.5) / _SAMPLES * _RAY_RADII,
            opponents=_OPPONENTS,
            identity=np.eye(3),
        )

    def forward(self, images: Tensor, projections: Tensor, centres_m: Tensor, occluders: Tensor) -> OutlineFit:
        """Fit each object at its `centres_m` [camera, object, patch, 3] to `images` [camera, 3, side, side].

        `projections` [camera, 4, 3] take a point to its u and v times its depth, and its depth. `occluders`
        [camera, object, patch, others, 3] are circles in the image, as u, v and radius, in front of each patch.
        """
        shape, projections = centres_m.shape[:3], projections[:, None]
        centres = functional.pad(centres_m, (0, 1), value=1.0) @ projections
        middles, focal_lengths = centres[..., :2] / centres[..., 2:], projections[..., :3, :2].norm(dim=2).amin(2)
        # From here on, a length in the image is measured in the bounding sphere's radii, from the patch's middle.
        radii = ((self.radii_m * focal_lengths)[..., None] / centres[..., 2])[..., None, None]
        vertices = centres[:, :, :, None, None] + (self.edges @ projections[:, :, None, :3])[:, :, None]
        outlines = vertices[..., :2] / vertices[..., 2:].clamp(min=0.01) - middles[:, :, :, None, None]
        middles, radii, occluders = middles.flatten(1, 2)[:, :, None], radii.flatten(1, 2), occluders.flatten(1, 2)
        lengths, contrast = self._find_edge(images, middles, radii)
        beyond = middles + radii * (lengths + 0.15)[..., None] * self.directions
        gaps = (beyond[:, :, :, None] - occluders[:, :, None, :, :2]).norm(dim=4) - occluders[:, :, None, :, 2]
        visible = ((beyond.abs().amax(3) < 1) & (gaps.amin(3) > 0)).float()
        outlines, edge = outlines.flatten(1, 2) / radii[..., None], lengths[..., None] * self.directions
        error, scale = self._align(outlines, edge, visible)
        return OutlineFit(*(part.reshape(shape) for part in (error, scale, visible.mean(2), contrast)))

    def _find_edge(self, images: Tensor, middles: Tensor, radii: Tensor) -> tuple[Tensor, Tensor]:
        """How far each ray runs until its colour is nearer to the surroundings' than to the middle's.

        Also returns the middle's contrast with the surroundings.
        """
        places = middles + radii * (self.directions[:, None] * self.steps[:, None]).flatten(0, 1)
        colours = functional.grid_sample(images, places, align_corners=False).permute(0, 2, 3, 1)
        colours = colours.unflatten(2, (_RAYS, _SAMPLES))
        core = colours[:, :, :, :_CORE_SAMPLES].mean((2, 3))
        # Ratios of colours are the same on every face, and in a shadow.
        chroma, own = ((values + 8).log() @ self.opponents for values in (colours, core))
        changes, inwards = chroma - own[:, :, None, None], functional.normalize(own, dim=2, eps=1e-4)[:, :, None, None]
        # A purer shade of the same hue is still the object.
        distances = (changes - inwards * (changes * inwards).sum(4, keepdim=True).clamp(min=0.0)).norm(dim=4)
        contrast = distances[..., 2 * _SAMPLES // 3 :].mean(3).topk(_RAYS // 2, 2).values[..., -1]
        excess = distances - 0.5 * distances.amax(3, keepdim=True).minimum(contrast[..., None, None]).clamp(min=0.15)
        before, after = excess[..., _CORE_SAMPLES - 1 : -1], excess[..., _CORE_SAMPLES:]
        is_inside = (before > 0).float().cumsum(3) == 0
        shares = (before / (before - after.clamp(min=0.0)).clamp(max=-1e-4)).clamp(0.0, 1.0)
        lengths = ((is_inside * shares).sum(3) + _CORE_SAMPLES - 0.5) * _RAY_RADII / _SAMPLES
        # One noisy pixel or a highlight can end a ray early, so a length that is far from its neighbours' is replaced.
        nearby = torch.stack([lengths.roll(shift, 2) for shift in range(-2, 3)], 3).topk(3, 3).values[..., -1]
        is_outlier = (lengths < 0.85 * nearby) | (lengths > 1.3 * nearby)
        return torch.where(is_outlier, nearby, lengths), contrast

    def _align(self, outlines: Tensor, edge: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        """The least error over the yaws, and its scale, for the points `edge` [camera, patch, ray, 2].

        `outlines` [camera, patch, yaw, vertex, 2] are the starts of the hull's edges, and then their ends.
        """
        starts, ends = outlines.chunk(2, 3)
        normals = torch.stack([ends[..., 1] - starts[..., 1], starts[..., 0] - ends[..., 0]], 4)
        normals = functional.normalize(normals, dim=4, eps=1e-4) * (normals * starts).sum(4, keepdim=True).sign()
        # A line n · p = h with each edge's direction touches the outline. Moved and scaled, it is n · p = (n, h) · x.
        lines = torch.cat([normals, (normals @ outlines.mT).amax(4, keepdim=True).clamp(min=0.05)], 4)
        reaches, weights = edge[:, :, None] @ normals.mT, visible[:, :, None, :, None]
        x = self.identity[2].expand_as(lines[..., 0, :])
        for _ in range(_ITERATIONS):
            shifted = reaches - (normals * x[..., None, :2]).sum(4)[..., None, :]
            nearest = (shifted / lines[..., None, :, 2]).argmax(4, keepdim=True)
            rows, targets = (
                weights * lines.gather(3, nearest.expand(-1, -1, -1, -1, 3)),
                weights * reaches.gather(4, nearest),
            )
            x = solve_3x3(rows.mT @ rows + 0.01 * self.identity, (rows * targets).sum(3) + 0.01 * self.identity[2])
        fitted = rows * x[..., None, :]
        errors = (fitted.sum(4) - targets[..., 0]).norm(dim=3) / fitted[..., 2].norm(dim=3).clamp(min=1e-3)
        error, yaw = errors.min(2, keepdim=True)
        return error[..., 0], x[..., 2].gather(2, yaw)[..., 0]


def _turned_edges(known: KnownObject) -> np.ndarray:
    """[yaw, start or end, edge, 3]: the hull's edges, without those that only divide a flat face."""
    hull, yaws = known.hull, 2 * np.pi / known.symmetry * np.arange(_YAWS) / _YAWS
    turns = Rotation.from_rotvec(np.outer(yaws, (0, 0, 1))).as_matrix().swapaxes(1, 2)
    return hull.vertices[hull.face_adjacency_edges[hull.face_adjacency_angles > 1e-3].T] @ turns[:, None]
