"""The work of `generate`."""

import collections
import contextlib
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cluttergen import exports
from cluttergen.config import GenerateConfig, JobConfig
from cluttergen.env import ClutterEnv, env_kwargs
from cluttergen.placers import Placer
from cluttergen.previews import render_scene, write_contact_sheet
from cluttergen.region import Placement
from cluttergen.scene_files import Asset, write_assets, write_scene
from cluttergen.world import World
from common.envs.base import stack_arrays
from common.errors import UserError
from common.evaluation import seeded_sampling
from common.files import content_hash, make_folder, replacing
from common.hardware import torch_threads, usable_cores
from common.logs.console import Progress
from common.seeds import Stream, derive_seed
from common.workers import Worker

_EPISODES_FOR_A_SCENE = 150
_CHUNK = 8
_PREVIEWS = 12


def generate(**settings: Any) -> Path:
    """Takes the fields of `GenerateConfig`. Writes the scenes that the folder still lacks, and returns the folder."""
    job = GenerateConfig().replace(**settings).job
    placer, out = Placer.from_settings(settings), make_folder(job.out)
    _claim(out, job, placer)
    assets = write_assets(placer.pool, out)
    if "mjcf" in job.formats:
        for item, asset in zip(placer.pool, assets, strict=True):
            exports.write_mjcf_hulls(item, asset, placer.config.task.physics)
    suffixes = [".json", *(".xml" if kind == "mjcf" else f".{kind}" for kind in job.formats)]
    missing = [i for i in range(job.count) if not all(_scene_path(out, i).with_suffix(s).exists() for s in suffixes)]
    chunks = [missing[start : start + _CHUNK] for start in range(0, len(missing), _CHUNK)]
    build, progress, done = functools.partial(SceneWriter, placer, job, assets), Progress("generating"), 0
    with torch_threads(1), contextlib.closing(build()) as local:
        wanted = placer.config.workers.num_workers
        num_workers = (
            0 if placer.config.task.rendering else min(usable_cores() if wanted is None else wanted, len(chunks))
        )
        for count in _in_workers(build, chunks, num_workers) if num_workers > 1 else map(local.write, chunks):
            done += count
            progress.show(done / len(missing), f"{done} of {len(missing)} scenes")
        progress.close()
        # Making these few again is quicker than reading them back.
        shown = range(min(_PREVIEWS, job.count))
        pictures = [render_scene(placer.config.task, local.make(index)) for index in shown]
    write_contact_sheet(out / "previews.png", pictures, [_scene_path(out, index).stem for index in shown])
    return out


class SceneWriter:
    """A scene depends on the job's seed and its own number alone, so it is the same whichever process makes it."""

    def __init__(self, placer: Placer, job: JobConfig, assets: list[Asset]) -> None:
        self._placer, self._job, self._assets = placer, job, dict(zip(placer.pool, assets, strict=True))
        self._task, self._world = placer.config.task, World(placer.config.task)
        self._env = ClutterEnv(world=self._world, **env_kwargs(placer.config, placer.pool))

    def write(self, indices: list[int]) -> int:
        for index in indices:
            scene, path = self.make(index), _scene_path(Path(self._job.out), index)
            # The JSON file comes last, and marks the scene as whole.
            path.unlink(missing_ok=True)
            if "glb" in self._job.formats:
                exports.write_glb(path.with_suffix(".glb"), self._task, scene)
            if "ply" in self._job.formats:
                exports.write_ply(path.with_suffix(".ply"), self._task, scene)
            if "mjcf" in self._job.formats:
                exports.write_mjcf(path.with_suffix(".xml"), self._task, scene, self._assets)
            write_scene(path, self._job.seed, self._task, scene, self._assets)
        return len(indices)

    def make(self, index: int) -> list[Placement]:
        """Run episodes until one gives a sound scene."""
        # A world remembers old contacts, which would tie a scene to those before it.
        self._world.empty()
        obstacles: collections.Counter[str] = collections.Counter()
        for episode in range(_EPISODES_FOR_A_SCENE):
            seed = derive_seed(Stream.GENERATION, self._job.seed, index, episode)
            with seeded_sampling(seed):
                (obs, info), over = self._env.reset(seed=seed), False
                while not over:
                    obs, _, over, _, info = self._env.step(self._placer.act(stack_arrays([obs]))[0].numpy())
            if info["success"]:
                return self._env.placed
            name = self._placer.pool[info["item"]].name
            obstacles["the scene did not stay put" if info["calm"] else f"{name} found no place to rest"] += 1
        width_m, depth_m = 2 * np.array(self._task.region_half_extents or self._task.table_half_extents[:2])
        raise UserError(
            f"{_EPISODES_FOR_A_SCENE} tries gave no sound scene of {self._task.num_objects} objects on {width_m:g} × "
            f"{depth_m:g} m, most often because {obstacles.most_common(1)[0][0]}; lower --num-objects, raise "
            "--table-half-extents, or check --units and --up-axis"
        )

    def close(self) -> None:
        self._world.close()


def _scene_path(out: Path, index: int) -> Path:
    return out / f"scene_{index:06d}.json"


def _in_workers(build: Any, chunks: list[list[int]], num_workers: int) -> Iterator[int]:
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(contextlib.closing(Worker(f"scene worker {n}", build))) for n in range(num_workers)
        ]
        # Each has a second chunk waiting, so that it does not idle while another's answer is awaited.
        asked: collections.deque[Worker] = collections.deque()
        for index, chunk in enumerate(chunks):
            if len(asked) == 2 * num_workers:
                yield asked.popleft().result()
            asked.append(workers[index % num_workers])
            asked[-1].request("write", chunk)
        for worker in asked:
            yield worker.result()


def _claim(out: Path, job: JobConfig, placer: Placer) -> None:
    """Carry on only the same job, so that a folder never mixes scenes or loses the objects that they refer to."""
    weights = [] if isinstance(placer.policy, str) else list(placer.policy.state_dict().values())
    identity = {
        "seed": job.seed,
        "task": placer.config.task.replace(objects=None, rendering=False, realtime=False).to_dict(),
        "policy": content_hash(*(w.numpy().tobytes() for w in weights)) if weights else placer.policy,
        "pool": content_hash(*(item.name.encode() + item.prepared_hull.tobytes() for item in placer.pool)),
    }
    record, text = out / "job.json", json.dumps(identity, indent=1) + "\n"
    if record.exists() and record.read_text() == text:
        return
    if any(out.glob("scene_*")) or (not record.exists() and (out / "objects").exists()):
        raise UserError(f"{out} holds the scenes of another seed, task, policy or pool; choose another --out")
    with replacing(record) as temporary:
        temporary.write_text(text)
