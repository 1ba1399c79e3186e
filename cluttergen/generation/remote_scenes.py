"""Making scenes on a Ray cluster, whose nodes need not share a disk."""

import itertools
import pickle
from collections.abc import Iterator
from typing import Any

import torch

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.config import JobConfig
from cluttergen.evaluation.placer import Placer
from cluttergen.formats.asset_files import AssetFiles
from cluttergen.generation.scene_maker import SceneMaker

_RETRIES = 3


class RemoteMaker(SceneMaker):
    def __init__(self, recipe: bytes) -> None:
        torch.set_num_threads(1)
        super().__init__(*pickle.loads(recipe))


def make_remotely(
    ray: Any,
    placer: Placer,
    job: JobConfig,
    asset_files: dict[ObjectAsset, AssetFiles],
    batches: Iterator[list[int]],
    most_actors: int,
) -> Iterator[dict[int, bytes]]:
    """Yields the JSON of each batch's scenes. Exports are left to the caller, which has the objects' textures."""
    count = min(placer.config.workers.num_workers or max(int(ray.cluster_resources().get("CPU", 0)), 1), most_actors)
    actor = ray.remote(num_cpus=1, max_restarts=_RETRIES, max_task_retries=_RETRIES)(RemoteMaker)
    # As bytes, since Ray would hand over arrays that cannot be written to. A restart needs the reference alive.
    recipe = ray.put(pickle.dumps((placer, job, asset_files)))
    pool = ray.util.ActorPool([actor.remote(recipe) for _ in range(count)])

    def submit(number: int) -> None:
        for batch in itertools.islice(batches, number):
            pool.submit(lambda maker, indices: maker.texts.remote(indices), batch)

    submit(2 * count)
    while pool.has_next():
        texts = pool.get_next_unordered()
        submit(1)
        yield texts
