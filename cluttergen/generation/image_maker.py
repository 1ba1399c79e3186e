"""Rendering numbered scenes, and writing their models."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from cluttergen.assets.object_asset import colour_from_name
from cluttergen.assets.poses import AT_ORIGIN
from cluttergen.config.dataset import DatasetConfig
from cluttergen.formats.bodies import Body
from cluttergen.formats.datasets import bop, bop_models
from cluttergen.formats.datasets.camera_file import CameraFile
from cluttergen.formats.scene_files import BoxEntry, read_scene
from cluttergen.generation.dataset_folder import STAMP, Catalogue, DatasetFolder
from cluttergen.generation.scene_folder import add_files
from cluttergen.graphics.backdrop import Backdrop
from cluttergen.graphics.photographer import Photographer
from cluttergen.graphics.randomization import RandomizedObject
from common.graphics.mesh import Drawable
from common.storage.files import content_hash

_KEPT_BODIES = 48
_PRINTED_SHARE = 0.7
"""Of the distractors whose files give no colour."""


class ImageMaker:
    """An image depends on the seed, the split, its scene and its number alone, so it is the same in any process."""

    def __init__(self, job: DatasetConfig, camera: CameraFile, folder: DatasetFolder, catalogue: Catalogue) -> None:
        self._job, self._camera, self._folder, self._catalogue = job, camera, folder, catalogue
        self._prepared = functools.lru_cache(_KEPT_BODIES)(self._prepare)

    def is_unpainted(self, body: Body) -> bool:
        """Whether its files give no colour. `generate` writes such an object in the colour of its name."""
        return self._catalogue.visual(body).is_all(colour_from_name(body.name))

    def write_model(self, body: Body) -> dict[str, Any]:
        """Returns its entry in models_info.json."""
        obj_id, visual = self._catalogue.ids[body], self._catalogue.visual(body)
        if not (path := self._folder.model(obj_id)).exists():
            add_files(path.parent, bop_models.model_files(obj_id, visual))
        if not (path := self._folder.model(obj_id, "models_eval")).exists():
            add_files(path.parent, {path.name: bop_models.evaluation_model(visual)})
        return bop_models.model_info(body.name, visual)

    def write_scene(self, task: tuple[int, Path]) -> None:
        (number, path), job = task, self._job
        content, stamp = read_scene(path), self._catalogue.stamp(path)
        # With the scene's content in the seed, no two folders or splits share a room or a view.
        seed = int(content_hash(f"{job.seed} {job.split} {number} {stamp}".encode()), 16)
        rng, *view_rngs = np.random.default_rng(seed).spawn(1 + job.views)
        entries = [(Body.of(entry, path), entry) for entry in content.objects]
        backdrop = Backdrop(rng, [picture for body, _ in entries for picture in self._prepared(body)[0].pictures])
        # Copies of an object look alike within a scene.
        styled = {body: self._prepared(body)[0].styled(rng) for body in dict.fromkeys(body for body, _ in entries)}
        labelled, distractors, instances = list[list[Drawable]](), list[list[Drawable]](), []
        for body, entry in entries:
            parts, (prepared, origin) = styled[body], self._prepared(body)
            if entry.distractor and prepared.is_unpainted and rng.random() < _PRINTED_SHARE:
                parts = [backdrop.printed(part._replace(metallic=0.0)) for part in parts]
            placed = [part.moved(entry.pose.rotation, entry.pose.position) for part in parts]
            (distractors if entry.distractor else labelled).append(placed)
            if not entry.distractor:
                instances.append(
                    bop.Instance(self._catalogue.ids[body], entry.pose.then(AT_ORIGIN._replace(position=origin)))
                )
        if isinstance(entry := content.support, BoxEntry):
            parts = [backdrop.table(entry.half_extents)]
        else:
            parts = self._prepared(Body.of(entry, path))[0].styled(rng)
        support = [part.moved(entry.pose.rotation, entry.pose.position) for part in parts]

        camera, is_fixed = self._camera.camera, self._camera.pose is not None
        photographer = Photographer(labelled, distractors, support, backdrop, camera, is_fixed)
        images = (photographer.take(view_rng, job.depth_noise) for view_rng in view_rngs)
        unfinished = self._folder.unfinished / job.split / str(number)
        bop.write_scene(unfinished, images, instances, {model.id: model.name for model in self._folder.record.models})
        (unfinished / STAMP).write_text(stamp)
        unfinished.rename(self._folder.scene(number))

    def _prepare(self, body: Body) -> tuple[RandomizedObject, tuple[float, ...]]:
        """With the origin of its model. No object is drawn large enough to show a finer texture."""
        visual, side = self._catalogue.visual(body), max(1024, 2 * max(self._camera.camera[:2]) // 1024 * 1024)
        prepared = RandomizedObject(visual, visual.is_all(colour_from_name(body.name)), side)
        return prepared, tuple(bop_models.model_origin(visual).tolist())
