"""Render the scenes that a dataset still lacks, on all cores."""

import contextlib
import functools
import json
import math
import os
from pathlib import Path
from typing import Any

from cluttergen.config.dataset import DatasetConfig, RenderConfig
from cluttergen.formats import bop
from cluttergen.formats.bodies import Body
from cluttergen.formats.contact_sheet import write_contact_sheet
from cluttergen.formats.label_sheet import labelled_image
from cluttergen.formats.scene_files import read_scene
from cluttergen.generation.dataset_folder import Catalogue, DatasetFolder, write_json
from cluttergen.generation.scene_folder import SCENE_FILE, locked, scene_path
from cluttergen.generation.view_maker import ViewMaker, lens_of
from cluttergen.generation.work_sharing import in_workers
from common.errors import UserError, notice
from common.logs.console import Progress
from common.parallel.hardware import require_memory, usable_cores
from common.parallel.workers import Worker
from common.storage.files import atomic_write

_PREVIEWS = 12
_PIXEL_BYTES = 300
_PIXELS_FOR_A_WORKER = 8_000_000
"""A worker takes as long to start as these take to render."""


def render(**settings: Any) -> Path:
    """Takes the fields of `RenderConfig`. Writes the images that the dataset still lacks, and returns its folder."""
    config = RenderConfig().replace(**settings)
    job, scenes = config.dataset, Path(config.dataset.scenes)
    numbers = _scene_numbers(scenes)
    fingerprints = _find_bodies(scenes, numbers)
    with locked(Path(job.out)), contextlib.closing(DatasetFolder(job)) as folder:
        catalogue = folder.catalogue(*fingerprints)
        missing = [number for number in numbers if not folder.holds(number, scene_path(scenes, number), catalogue)]
        _fill(folder, job, catalogue, missing, config.workers.num_workers)
        if (missing and missing[0] in numbers[:_PREVIEWS]) or not folder.previews.exists():
            _write_previews(folder, numbers, job.views)
    return Path(job.out)


def _scene_numbers(scenes: Path) -> list[int]:
    if not scenes.is_dir():
        raise UserError(f"{scenes} is not a folder; name one that cluttergen.generate wrote")
    matches = (SCENE_FILE.fullmatch(entry.name) for entry in os.scandir(scenes))
    if not (numbers := sorted(int(match[1]) for match in matches if match and match[2] == ".json")):
        raise UserError(f"{scenes} has no file like scene_000000.json; name a folder that cluttergen.generate wrote")
    return numbers


def _find_bodies(scenes: Path, numbers: list[int]) -> tuple[dict[Body, str], dict[Body, str]]:
    """The objects and the supports of all scenes, with their fingerprints. So a broken file shows before any work."""
    objects, supports, progress = dict[Body, str](), dict[Body, str](), Progress("reading")
    with contextlib.closing(progress):
        for done, path in enumerate(scene_path(scenes, number) for number in numbers):
            content = read_scene(path)
            for found, entries in ((objects, content.objects), (supports, [content.support])):
                for body in (Body.of(entry, path) for entry in entries):
                    found[body] = found.get(body) or body.fingerprint()
            progress.show(done / len(numbers), f"{done} of {len(numbers)} scenes")
    return objects, supports


def _fill(
    folder: DatasetFolder, job: DatasetConfig, catalogue: Catalogue, missing: list[int], num_workers: int | None
) -> None:
    infos = json.loads(folder.models_info.read_bytes()) if folder.models_info.exists() else {}
    bodies = {obj_id: body for body, obj_id in catalogue.ids.items()}
    new = [bodies[id_] for id_ in sorted(bodies) if str(id_) not in infos or not folder.model(id_).exists()]
    if num_workers is None:
        pixels = len(missing) * job.views * job.width * job.height
        num_workers = min(usable_cores(), pixels // _PIXELS_FOR_A_WORKER + len(new) // 20)
    num_workers = min(num_workers, max(len(missing), len(new)))
    needed_bytes = max(num_workers, 1) * job.width * job.height * _PIXEL_BYTES
    require_memory(needed_bytes, "the images", "lower --width, --height or --num-workers")
    build = functools.partial(ViewMaker, job, folder, catalogue)
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(contextlib.closing(Worker(f"render worker {index}", build, 600 + 30 * job.views)))
            for index in range(num_workers if num_workers > 1 else 0)
        ]
        local = build()

        def share(label: str, method: str, tasks: list[Any]) -> Any:
            results = in_workers(workers, method, tasks) if workers else map(getattr(local, method), tasks)
            with contextlib.closing(Progress(f"rendering {label}")) as progress:
                for done, result in enumerate(results, 1):
                    progress.show(done / len(tasks), f"{done} of {len(tasks)}")
                    yield result

        # Every model is read before the folder is claimed, so that a broken mesh leaves no ids behind.
        described = dict(zip(new, share("models", "describe", new), strict=True))
        folder.claim(catalogue)
        write_json(folder.camera, bop.camera_info(lens_of(job)))
        sum(share("models", "write_model", new))
        if new:
            # What a user has added to an entry, such as its symmetries, stays.
            added = {str(catalogue.ids[body]): info for body, (info, _) in described.items()}
            write_json(folder.models_info, dict(sorted((added | infos).items(), key=lambda entry: int(entry[0]))))
        if bare := [body.name for body, (_, is_unpainted) in described.items() if is_unpainted]:
            others = f" and {len(bare) - 1} more" * (len(bare) > 1)
            notice(f"Found no texture or colour for {bare[0]}{others}. Each gets a colour made from its name.")
        sum(share("scenes", "write_scene", missing))


def _write_previews(folder: DatasetFolder, numbers: list[int], views: int) -> None:
    models, each = json.loads(folder.models_info.read_bytes()), min(math.ceil(_PREVIEWS / len(numbers)), views)
    shown = [(number, view) for number in numbers[:_PREVIEWS] for view in range(each)][:_PREVIEWS]
    images = [labelled_image(folder.scene(number), view, models) for number, view in shown]
    with atomic_write(folder.previews) as temporary:
        write_contact_sheet(temporary, images, [f"scene {number}, view {view}" for number, view in shown])
