"""Generated objects, supports and regions, for training a policy that serves pools it has never seen."""

import dataclasses

import numpy as np
import trimesh

from cluttergen.arrangements import ARRANGEMENTS
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.pool import AssetPool
from cluttergen.assets.preparation import prepare_all
from cluttergen.assets.shapes import box, random_shape
from cluttergen.assets.sources import solid
from cluttergen.assets.supports import Support, make_support
from cluttergen.config import Physics, TaskConfig
from cluttergen.env import Stage
from cluttergen.task.region import Site

_TABLES, _ROUND_TABLES, _BINS, _MOVING_REGIONS = 24, 3, 6, 7


def varied_stage(stage: Stage, count: int, task: TaskConfig) -> Stage:
    arrangement, pool = ARRANGEMENTS[task.arrangement], varied_pool(count, task.physics)
    factors = np.exp(np.random.default_rng(0).normal(0, arrangement.log_density_std, len(pool))).tolist()
    pool = [
        dataclasses.replace(item, mass_kg=item.mass_kg * factor) for item, factor in zip(pool, factors, strict=True)
    ]
    pool = arrangement.prepare(AssetPool(pool, []), task).pool
    return stage._replace(pool=pool, sites=varied_sites(), arrangements=arrangement.trained_with)


def varied_pool(count: int, physics: Physics) -> list[ObjectAsset]:
    sources = {f"generated_{index}": solid([random_shape(np.random.default_rng(index))]) for index in range(count)}
    return [item.for_physics(physics) for item in prepare_all(sources) if item.is_steady]


def varied_sites() -> list[Site]:
    """Mostly crowded ones, since a roomy table teaches little."""
    rng = np.random.default_rng(0)

    def half_extents(least_m2: float, most_m2: float) -> tuple[float, float]:
        area_m2, aspect = least_m2 * (most_m2 / least_m2) ** rng.random() ** 2, np.exp(rng.uniform(-0.7, 0.7))
        return float(np.sqrt(area_m2 * aspect) / 2), float(np.sqrt(area_m2 / aspect) / 2)

    supports = [Support.box((*half_extents(0.2, 1.2), 0.35)) for _ in range(_TABLES)]
    for radius_m in np.linspace(0.3, 0.42, _ROUND_TABLES):
        supports.append(make_support("round_table", solid([trimesh.creation.cylinder(radius_m, 0.04)]), inside=False))
    for _ in range(_BINS):
        supports.append(make_support("bin", solid(_bin(*half_extents(0.28, 0.6), rng.uniform(0.06, 0.4))), inside=True))
    large = Support.box((0.7, 0.7, 0.35))
    moving = [Site(large, half_extents(0.25, 0.5), change="all") for _ in range(_MOVING_REGIONS)]
    return [*map(Site.whole, supports), *moving]


def _bin(x_m: float, y_m: float, height_m: float) -> list[trimesh.Trimesh]:
    walls = [box(0.01, 2 * y_m, height_m, (side * x_m, 0, 0)) for side in (-1, 1)]
    walls += [box(2 * x_m, 0.01, height_m, (0, side * y_m, 0)) for side in (-1, 1)]
    return [box(2 * x_m, 2 * y_m, 0.01), *walls]
