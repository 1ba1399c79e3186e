"""Making scenes on a Ray cluster, whose nodes need not share a disk."""

import dataclasses
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.config import JobConfig
from cluttergen.formats.scene_files import AssetFiles
from cluttergen.generation.scene_maker import SceneMaker
from cluttergen.models.placer import Placer
from common.storage.files import atomic_write

_RETRIES = 3


class RemoteMaker:
    """Writes to a folder of its own, and hands the files over."""

    def __init__(self, recipe: bytes) -> None:
        torch.set_num_threads(1)
        placer, job, asset_files = pickle.loads(recipe)
        self._scratch = tempfile.TemporaryDirectory()
        self._out = Path(self._scratch.name)
        moved = {
            item: dataclasses.replace(asset, folder=self._out / asset.folder.relative_to(job.out))
            for item, asset in asset_files.items()
        }
        self._maker = SceneMaker(placer, job.replace(out=self._out), moved)

    def files(self, indices: list[int]) -> dict[str, bytes]:
        self._maker.write(indices)
        contents = {path.name: path.read_bytes() for path in self._out.iterdir()}
        for name in contents:
            (self._out / name).unlink()
        return contents


def write_remotely(
    ray: Any, placer: Placer, job: JobConfig, asset_files: dict[ObjectAsset, AssetFiles], batches: list[list[int]]
) -> Iterator[int]:
    """Yields the number of scenes in each batch, as it is written."""
    count = placer.config.workers.num_workers or max(int(ray.cluster_resources().get("CPU", 0)), 1)
    actor = ray.remote(num_cpus=1, max_restarts=_RETRIES, max_task_retries=_RETRIES)(RemoteMaker)
    # As bytes, since Ray would hand over arrays that cannot be written to. A restart needs the reference alive.
    recipe = ray.put(pickle.dumps((placer, job, asset_files)))
    pool = ray.util.ActorPool([actor.remote(recipe) for _ in range(min(count, len(batches)))])
    for files in pool.map_unordered(lambda maker, batch: maker.files.remote(batch), batches):
        # The JSON files come last, and mark their scenes as whole.
        for name in sorted(files, key=lambda name: name.endswith(".json")):
            with atomic_write(Path(job.out) / name) as temporary:
                temporary.write_bytes(files[name])
        yield sum(name.endswith(".json") for name in files)
