"""Render the scenes that a dataset still lacks, on all cores."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cluttergen.config.dataset import DatasetConfig, RenderConfig
from cluttergen.formats.bodies import Body
from cluttergen.formats.contact_sheet import write_contact_sheet
from cluttergen.formats.datasets.camera_file import CameraFile
from cluttergen.formats.datasets.label_sheet import labelled_image
from cluttergen.formats.scene_files import read_scene
from cluttergen.generation.dataset_folder import Catalogue, DatasetFolder
from cluttergen.generation.image_maker import ImageMaker
from cluttergen.generation.job_record import pool_names
from cluttergen.generation.scene_folder import locked, numbered_scenes
from cluttergen.generation.work_sharing import in_workers
from common.errors import UserError, notice
from common.logs.console import Progress
from common.parallel.hardware import require_memory, usable_cores
from common.parallel.workers import Worker
from common.storage.files import atomic_write

_PREVIEWS = 12
_PIXEL_BYTES = 400
_PIXELS_FOR_A_WORKER = 8_000_000
"""A worker takes as long to start as these take to render."""


def render(**settings: Any) -> Path:
    """Takes the fields of `RenderConfig`. Writes the images that the dataset still lacks, and returns its folder."""
    config = RenderConfig().replace(**settings)
    job, camera = config.dataset, CameraFile.of_job(config.dataset)
    if not (scenes := numbered_scenes(Path(job.scenes))):
        raise UserError(
            f"{job.scenes} has no file like scene_000000.json; name a folder that cluttergen.generate wrote"
        )
    objects, others = _find_bodies(list(scenes.values()), camera)
    with locked(Path(job.out)), contextlib.closing(DatasetFolder(job, camera)) as folder:
        catalogue = folder.catalogue(objects, others, pool_names(Path(job.scenes)))
        missing = {number: path for number, path in scenes.items() if not folder.holds(number, path, catalogue)}
        _fill(folder, job, camera, catalogue, missing, config.workers.num_workers)
        folder.write_indexes()
        if missing.keys() & (shown := list(scenes)[:_PREVIEWS]) or not folder.previews.exists():
            _write_previews(folder, shown, job.views)
    return Path(job.out)


def _find_bodies(scenes: list[Path], camera: CameraFile) -> tuple[list[Body], set[Body]]:
    """The labelled objects, commonest first, and all other bodies. So a broken scene shows before any work."""
    objects, others, is_seen = Counter[Body](), set[Body](), camera.pose is None
    with contextlib.closing(Progress("reading")) as progress:
        for done, path in enumerate(scenes):
            content = read_scene(path)
            objects.update(Body.of(entry, path) for entry in content.objects if not entry.distractor)
            others.update(
                Body.of(e, path) for e in (content.support, *content.objects) if e is content.support or e.distractor
            )
            is_seen = is_seen or any(camera.camera.sees(np.array(entry.position)) for entry in content.objects)
            progress.show(done / len(scenes), f"{done} of {len(scenes)} scenes")
    if objects and not is_seen:
        place = ", ".join(f"{value:.3g}" for value in camera.camera.position.round(4) + 0.0)
        raise UserError(
            f"the fixed camera, at ({place}) m, has no object of any scene in view; cam_R_w2c and cam_t_w2c must take "
            "the world to the camera, in millimetres, with the camera looking along its z axis"
        )
    return [body for body, _ in objects.most_common()], others


def _fill(
    folder: DatasetFolder,
    job: DatasetConfig,
    camera: CameraFile,
    catalogue: Catalogue,
    missing: dict[int, Path],
    num_workers: int | None,
) -> None:
    bodies = {obj_id: body for body, obj_id in reversed(catalogue.ids.items())}
    new = {obj_id: bodies[obj_id] for obj_id in sorted(bodies) if not folder.has_model(obj_id)}
    pixels = camera.width * camera.height
    if num_workers is None:
        num_workers = min(usable_cores(), len(missing) * job.views * pixels // _PIXELS_FOR_A_WORKER + len(new) // 20)
    num_workers = min(num_workers, max(len(missing), len(new)))
    require_memory(
        max(num_workers, 1) * pixels * _PIXEL_BYTES, "the images", "lower --width, --height or --num-workers"
    )
    build = functools.partial(ImageMaker, job, camera, folder, catalogue)
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(contextlib.closing(Worker(f"render worker {index}", build, 600 + 30 * job.views)))
            for index in range(num_workers if num_workers > 1 else 0)
        ]
        local = build()

        def share(label: str, method: str, tasks: list[Any]) -> Iterator[Any]:
            results = in_workers(workers, method, tasks) if workers else map(getattr(local, method), tasks)
            with contextlib.closing(Progress(f"rendering {label}")) as progress:
                for done, result in enumerate(results, 1):
                    progress.show(done / len(tasks), f"{done} of {len(tasks)}")
                    yield result

        # Every model is read before the folder is claimed, so that a broken mesh leaves no ids behind.
        models = list(new.values())
        bare = [body.name for body, flag in zip(models, share("models", "is_unpainted", models), strict=True) if flag]
        folder.claim()
        folder.add_infos(dict(zip(new, share("models", "write_model", models), strict=True)))
        if bare:
            others = f" and {len(bare) - 1} more" * (len(bare) > 1)
            notice(f"Found no texture or colour for {bare[0]}{others}, so each scene shows another colour.")
        for _ in share("scenes", "write_scene", list(missing.items())):
            pass


def _write_previews(folder: DatasetFolder, numbers: list[int], views: int) -> None:
    names, diameters_mm = {model.id: model.name for model in folder.record.models}, folder.diameters_mm()
    each = min(math.ceil(_PREVIEWS / len(numbers)), views)
    shown = [(number, view) for number in numbers for view in range(each)][:_PREVIEWS]
    images = [labelled_image(folder.scene(number), view, names, diameters_mm) for number, view in shown]
    with atomic_write(folder.previews) as temporary:
        write_contact_sheet(temporary, images, [f"{folder.split.name} {number}, view {view}" for number, view in shown])
