"""The unlabelled objects of `generate --distractors`, which teach a detector what is not in the pool."""

import dataclasses

import numpy as np

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.preparation import load_pool, prepare_all
from cluttergen.assets.shapes import random_shape
from cluttergen.assets.sources import solid
from cluttergen.config import JobConfig, TaskConfig

_KINDS = ("box",) * 9 + ("can",) * 6 + ("bottle",) * 5 + ("mug", "dish", "tool", "tool")
_SEED = 1


def load_distractors(job: JobConfig, task: TaskConfig, pool: list[ObjectAsset]) -> list[ObjectAsset]:
    """Those of the user's folder, or else built-in ones of about the size of the pool's objects."""
    if job.distractor_objects is None:
        items = _built_in(float(np.median([np.linalg.norm(2 * item.half_extents) for item in pool])))
    else:
        items = load_pool(task.replace(objects=job.distractor_objects))
    return [dataclasses.replace(item, name=f"distractor_{item.name}", is_distractor=True) for item in items]


def _built_in(typical_diagonal_m: float) -> list[ObjectAsset]:
    """Boxes, cans, bottles, dishes and tools with no colour, so that `render` gives each a new look in every scene."""
    # Rounded to a power of √2, so that most pools share the cached shapes.
    diagonal_m, sources = 2 ** (round(2 * np.log2(typical_diagonal_m)) / 2), {}
    for index, kind in enumerate(_KINDS):
        mesh = random_shape(rng := np.random.default_rng([_SEED, index]), kind)
        mesh.apply_scale(diagonal_m * rng.uniform(0.7, 1.4) / np.linalg.norm(mesh.extents))
        sources[f"{kind}_{index}"] = solid([mesh])
    return [item for item in prepare_all(sources) if item.is_steady]
