"""Find the scenes that a folder still lacks, and share them among processes."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cluttergen.config import MAX_OBJECTS, GenerateConfig, JobConfig, split_object_range
from cluttergen.evaluation.placer import Placer
from cluttergen.formats.contact_sheet import write_contact_sheet
from cluttergen.formats.scene_files import SceneReader
from cluttergen.generation.distractors import load_distractors
from cluttergen.generation.job_record import JobRecord
from cluttergen.generation.remote_scenes import make_remotely
from cluttergen.generation.requirements import required_objects
from cluttergen.generation.scene_folder import Inventory, add_files, locked, scene_path
from cluttergen.generation.scene_maker import SceneMaker
from cluttergen.generation.work_sharing import in_workers
from cluttergen.sim.rendering import render_scene
from common.errors import UserError
from common.logs.console import Progress
from common.parallel.cluster import ray_cluster
from common.parallel.hardware import torch_threads, usable_cores
from common.parallel.workers import Worker

_PREVIEWS = 12


def generate(**settings: Any) -> Path:
    """Takes the fields of `GenerateConfig`. Writes the scenes that the folder still lacks, and returns the folder."""
    settings |= split_object_range(settings.get("num_objects"))
    job = GenerateConfig().replace(**settings).job
    placer, out = Placer.from_settings(settings), Path(job.out)
    most = placer.config.task.num_objects
    if (job.min_num_objects or 1) > most:
        raise UserError(
            f"a scene cannot have from {job.min_num_objects} to {most} objects; give --num-objects LEAST MOST"
        )
    required_objects(job.require, placer.assets.pool, most)
    if most + job.distractors > MAX_OBJECTS:
        raise UserError(f"a scene can have {MAX_OBJECTS} objects in all; lower --num-objects or --distractors")
    if job.distractors:
        task, assets = placer.config.task, placer.assets
        assets = assets._replace(pool=[*assets.pool, *load_distractors(job, task, assets.pool)])
        config = placer.config.replace(num_objects=most + job.distractors)
        placer = Placer(config, placer.arrangement.prepare(assets, task), placer.policy)
    with locked(out), torch_threads(1):
        _fill(out, job, placer)
    return out


def _fill(out: Path, job: JobConfig, placer: Placer) -> None:
    task, inventory, size = placer.config.task, Inventory(job), placer.arrangement.scenes_per_batch
    record = JobRecord(out, job, task, placer.fingerprint(), placer.assets, has_scenes=not inventory.is_empty)
    placer, asset_files = dataclasses.replace(placer, assets=record.assets), record.asset_files
    build, batches = functools.partial(SceneMaker, placer, job, asset_files), inventory.missing_batches(size)
    first = next(batches, [])
    wanted = usable_cores() if placer.config.workers.num_workers is None else placer.config.workers.num_workers
    shared_batches = -(-(inventory.missing_count - len(first)) // size)
    num_workers = 0 if task.rendering or job.ray_address else min(wanted, shared_batches)
    with contextlib.ExitStack() as stack:
        ray = job.ray_address and stack.enter_context(ray_cluster(job.ray_address))
        workers = [
            stack.enter_context(contextlib.closing(Worker(f"scene worker {index}", build)))
            for index in range(num_workers if num_workers > 1 else 0)
        ]
        local = stack.enter_context(contextlib.closing(build()))
        # While the workers start, find out whether the request can be met at all. If not, the folder stays as it is.
        first_texts = local.texts(first, on_trial=inventory.is_empty) if first else {}
        record.claim()
        for item, asset in asset_files.items():
            add_files(out / asset.folder, local.exporter.asset(item, job.formats))
        local.save(first_texts)
        written: Iterator[int]
        if ray and shared_batches:
            written = map(local.save, make_remotely(ray, placer, job, asset_files, batches, shared_batches))
        else:
            written = in_workers(workers, "write", batches) if workers else map(local.write, batches)
        completed = itertools.starmap(local.add_formats, inventory.missing_formats.items())
        progress, total = Progress("generating"), inventory.missing_count + len(inventory.missing_formats)
        for done in itertools.accumulate(itertools.chain(written, completed)):
            progress.show((len(first) + done) / total, f"{len(first) + done} of {total} scenes")
        progress.close()
    if (first and first[0] < _PREVIEWS) or not (out / "previews.png").exists():
        _write_previews(out, min(_PREVIEWS, job.count), local.reader)


def _write_previews(out: Path, count: int, reader: SceneReader) -> None:
    images = {}
    for path in (scene_path(out, index) for index in range(count)):
        with contextlib.suppress(UserError):  # The user has edited it beyond what the pool can show.
            images[path.stem] = render_scene(reader.read(path))
    if images:
        write_contact_sheet(out / "previews.png", list(images.values()), list(images))
