"""The parts, as the fitting kernels read them."""

import functools
import math

import numpy as np
from scipy.spatial import KDTree

from tactile_explorer.assets.felt_outline import FeltOutline
from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import TaskConfig
from tactile_explorer.models.fitting.kernels import FAR, SAMPLES_PER_CELL, Faces
from tactile_explorer.sim.contact import clearance_fields_m

_SOFTNESS_CELLS = 0.4
ANYWHERE_CELLS = 1000.0


@functools.lru_cache(maxsize=1)  # A discriminator and its verifier need the same.
def prepare_faces(parts: Parts, task: TaskConfig, tolerance_cells: float) -> Faces:
    """After a search a part may be found anywhere; else only where the task puts it, give or take the tolerance."""
    faces = parts.faces(task.flip)
    fields = clearance_fields_m(faces, task.reach_m, task.cell_m / SAMPLES_PER_CELL, FAR * task.cell_m) / task.cell_m
    side = fields.shape[1]
    samples = (np.indices((side, side)).reshape(2, -1).T - (side - 1) / 2) / SAMPLES_PER_CELL
    felt = [FeltOutline(outline, task.reach_m) for outline in faces.outlines]
    lengths = np.array([max(math.ceil(outline.shape.length / task.cell_m), 4) for outline in felt])
    borders, nearest = np.zeros((len(faces), lengths.max(), 4)), np.empty(fields.shape, np.int16)
    for face, (outline, length) in enumerate(zip(felt, lengths, strict=True)):
        points = outline.border(length) / task.cell_m
        i, j = (SAMPLES_PER_CELL * points + (side - 1) / 2).round().astype(int).T
        normals = np.column_stack([slope[i, j] for slope in np.gradient(fields[face])])
        borders[face, :length] = np.hstack([points, normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9)])
        nearest[face] = KDTree(points).query(samples)[1].reshape(side, side)
    shift = ANYWHERE_CELLS if task.searches else task.shift_m / task.cell_m + _SOFTNESS_CELLS + 2.5 * tolerance_cells
    middle = task.workspace_m / 2 / task.cell_m
    return Faces(fields, borders, lengths, nearest, _SOFTNESS_CELLS + 1.5 * tolerance_cells, middle, shift)
