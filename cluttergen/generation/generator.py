"""Find the scenes that a folder still lacks, and share them among processes."""

import collections
import contextlib
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cluttergen.config import GenerateConfig, JobConfig, TaskConfig
from cluttergen.formats import exports
from cluttergen.formats.contact_sheet import write_contact_sheet
from cluttergen.formats.scene_files import write_assets
from cluttergen.generation.remote_scenes import write_remotely
from cluttergen.generation.scene_maker import BATCH, SceneMaker, scene_path
from cluttergen.models.placer import Placer
from cluttergen.sim.rendering import render_scene
from common.errors import UserError
from common.logs.console import Progress
from common.parallel.cluster import ray_cluster
from common.parallel.hardware import torch_threads, usable_cores
from common.parallel.workers import Worker
from common.storage.files import atomic_write, content_hash, make_folder

_PREVIEWS = 12


def generate(**settings: Any) -> Path:
    """Takes the fields of `GenerateConfig`. Writes the scenes that the folder still lacks, and returns the folder."""
    job = GenerateConfig().replace(**settings).job
    placer = Placer.from_settings(settings)
    out, task = make_folder(job.out), placer.config.task
    _claim(out, job, placer)
    shapes = [support.shape for support in placer.assets.supports if support.shape is not None]
    asset_files = write_assets([*placer.assets.pool, *shapes], out)
    if "mjcf" in job.formats:
        for item, asset in asset_files.items():
            exports.write_mjcf_hulls(item, asset, task.physics)
    batches = _missing_batches(out, job)
    build, progress, done = functools.partial(SceneMaker, placer, job, asset_files), Progress("generating"), 0
    wanted = usable_cores() if placer.config.workers.num_workers is None else placer.config.workers.num_workers
    num_workers = 0 if task.rendering or job.ray_address else min(wanted, len(batches))
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch_threads(1))
        ray = job.ray_address and stack.enter_context(ray_cluster(job.ray_address))
        workers = [
            stack.enter_context(contextlib.closing(Worker(f"scene worker {index}", build)))
            for index in range(num_workers if num_workers > 1 else 0)
        ]
        local = stack.enter_context(contextlib.closing(build()))
        # While the workers start, find out whether the request can be met at all.
        shown = local.make(list(range(min(_PREVIEWS, job.count))), on_trial=True)
        total = sum(map(len, batches))
        if ray:
            written = write_remotely(ray, placer, job, asset_files, batches)
        else:
            written = _in_workers(workers, batches) if workers else map(local.write, batches)
        for count in written:
            done += count
            progress.show(done / total, f"{done} of {total} scenes")
        progress.close()
    images = [render_scene(scene) for scene in shown.values()]
    write_contact_sheet(out / "previews.png", images, [scene_path(out, index).stem for index in shown])
    return out


def _missing_batches(out: Path, job: JobConfig) -> list[list[int]]:
    suffixes = {".json", *(".xml" if kind == "mjcf" else f".{kind}" for kind in job.formats)}
    written = {path.name for path in out.glob("scene_*") if path.stat().st_size}
    batches = collections.defaultdict(list)
    for index in range(job.count):
        if not {scene_path(out, index).stem + suffix for suffix in suffixes} <= written:
            batches[index // BATCH].append(index)
    return list(batches.values())


def _in_workers(workers: list[Worker], batches: list[list[int]]) -> Iterator[int]:
    # Each has more batches waiting, so that it does not idle while another's answer is awaited.
    asked: collections.deque[Worker] = collections.deque()
    for index, batch in enumerate(batches):
        if len(asked) == 3 * len(workers):
            yield asked.popleft().result()
        asked.append(workers[index % len(workers)])
        asked[-1].request("write", batch)
    for worker in asked:
        yield worker.result()


def _claim(out: Path, job: JobConfig, placer: Placer) -> None:
    """Carry on only the same job, so that a folder never mixes scenes or loses the objects that they refer to."""
    weights = [] if isinstance(placer.policy, str) else list(placer.policy.state_dict().values())
    pool, supports = placer.assets
    task = placer.config.task.replace(objects=None, support=None, rendering=False, realtime=False)
    # A setting at its default is left out, so that one added by a later version does not make this another job.
    defaults = TaskConfig().flat()
    identity = {
        "seed": job.seed,
        "task": {name: value for name, value in task.flat().items() if value != defaults[name]},
        "policy": content_hash(*(w.numpy().tobytes() for w in weights)) if weights else placer.policy,
        "pool": content_hash(*(item.name.encode() + item.prepared_hull.tobytes() for item in pool)),
        "supports": content_hash(*(support.mesh.vertices.tobytes() + bytes([support.inside]) for support in supports)),
    }
    record, text = out / "job.json", json.dumps(identity, indent=1, sort_keys=True) + "\n"
    if record.exists() and record.read_text() == text:
        return
    if any(out.glob("scene_*")) or (not record.exists() and (out / "objects").exists()):
        raise UserError(f"{out} holds the scenes of another seed, task, policy or pool; choose another --out")
    with atomic_write(record) as temporary:
        temporary.write_text(text)
