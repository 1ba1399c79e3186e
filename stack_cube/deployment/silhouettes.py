"""A cube's silhouette, as an image shows it and as geometry predicts it.

A silhouette is its centroid's u and v and the root of its area, all in halves of the image's side. The detector's
keypoints are a pixel off, and in the same way from pose to pose. A whole outline is several times as exact.
"""

import numpy as np
import trimesh
from scipy import ndimage

from stack_cube.models.rig.keypoints import PLACE, SIZE

_BOX = trimesh.creation.box()
CORNERS = np.array(_BOX.vertices)
"""Of a unit cube."""

_LEAST_CONTRAST = 0.15


def seen_silhouette(image: np.ndarray, detection: np.ndarray) -> np.ndarray:
    """Of the patch of one colour at a detection in a square image. NaN if that patch has no whole, clear outline."""
    line = (2 * np.arange(len(image)) + 1) / len(image) - 1
    places = np.stack(np.meshgrid(line, line), 2)
    sides_away = np.linalg.norm(places - detection[PLACE], axis=2) / (np.exp(detection[SIZE]) / 4)
    core, around = sides_away < 0.35, (sides_away > 1) & (sides_away < 1.3)
    if not (core.any() and around.any()):
        return np.full(3, np.nan)
    # Ratios of colours are the same on every face, and in a shadow.
    chroma = np.log(image + 16.0)
    chroma -= chroma.mean(2, keepdims=True)
    own = np.median(chroma[core], axis=0)
    distances = np.linalg.norm(chroma - own, axis=2)
    contrast = np.median(distances[around])
    patches, _ = ndimage.label(distances < contrast / 2)
    patch = ndimage.binary_fill_holes(patches == np.bincount(patches[core]).argmax())
    if contrast < _LEAST_CONTRAST or sides_away[patch].max() > 1.3 or np.abs(places[patch]).max() >= line[-1]:
        return np.full(3, np.nan)
    return np.array([*places[patch].mean(0), 2 * np.sqrt(patch.mean())])


def expected_silhouettes(corners: np.ndarray) -> np.ndarray:
    """[..., 3] from where the `CORNERS` lie in an image, [..., 8, 2]. A convex body's faces cover it exactly twice."""
    triangles = corners[..., _BOX.faces, :]
    areas = np.abs(np.linalg.det(triangles[..., 1:, :] - triangles[..., :1, :]))[..., None] / 2
    total = areas.sum(-2)
    return np.concatenate([(areas * triangles.mean(-2)).sum(-2) / total, np.sqrt(total / 2)], -1)
