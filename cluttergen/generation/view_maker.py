"""Rendering numbered scenes, and writing their models."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from cluttergen.assets.object_asset import colour_from_name
from cluttergen.assets.poses import AT_ORIGIN
from cluttergen.config.dataset import DatasetConfig
from cluttergen.formats import bop
from cluttergen.formats.bodies import Body
from cluttergen.formats.scene_files import BoxEntry, read_scene
from cluttergen.generation.dataset_folder import STAMP, Catalogue, DatasetFolder
from cluttergen.generation.scene_folder import add_files, scene_path
from cluttergen.graphics import backdrop
from cluttergen.graphics.camera import Camera
from cluttergen.graphics.drawables import Drawable
from cluttergen.graphics.renderer import Renderer
from cluttergen.graphics.visual_mesh import VisualMesh

_FOCAL_SHARE = 0.96
"""Of the image's longer side, which then spans 55°."""
_KEPT_BODIES = 48


def lens_of(job: DatasetConfig) -> Camera:
    return Camera(job.width, job.height, round(_FOCAL_SHARE * max(job.width, job.height), 3))


class ViewMaker:
    """An image depends on the job's seed, its scene and its number alone, so it is the same in any process."""

    def __init__(self, job: DatasetConfig, folder: DatasetFolder, catalogue: Catalogue) -> None:
        self._job, self._folder, self._catalogue = job, folder, catalogue
        self._prepared = functools.lru_cache(_KEPT_BODIES)(self._prepare)

    def describe(self, body: Body) -> tuple[dict[str, Any], bool]:
        """Its entry in models_info.json, and whether its files leave it unpainted."""
        look = body.look(self._catalogue.fingerprints[body])
        return bop.model_info(body.name, look), look.is_unpainted

    def write_model(self, body: Body) -> int:
        obj_id = self._catalogue.ids[body]
        add_files(self._folder.model(obj_id).parent, bop.model_files(obj_id, self._look(body)))
        return 1

    def write_scene(self, number: int) -> int:
        job, path = self._job, scene_path(Path(self._job.scenes), number)
        content, (rng, *view_rngs) = read_scene(path), np.random.default_rng([job.seed, number]).spawn(1 + job.views)
        objects, instances = [], []
        for entry in content.objects:
            drawables, origin = self._prepared(body := Body.of(entry, path))
            objects.append([drawable.moved(entry.pose) for drawable in drawables])
            instances.append(
                bop.Instance(self._catalogue.ids[body], entry.pose.then(AT_ORIGIN._replace(position=origin)))
            )
        if isinstance(box := content.support, BoxEntry):
            centre = np.array(box.position)
            support = backdrop.table(centre - box.half_extents, centre + box.half_extents, rng)
        else:
            support = [drawable.moved(box.pose) for drawable in self._prepared(Body.of(box, path))[0]]
        views = map(Renderer(objects, support, lens_of(job), rng).view, view_rngs)
        unfinished = self._folder.unfinished / str(number)
        bop.write_scene(unfinished, views, instances, [name for name, _ in self._catalogue.models])
        (unfinished / STAMP).write_text(self._catalogue.stamp(path))
        unfinished.rename(self._folder.scene(number))
        return 1

    def _look(self, body: Body) -> VisualMesh:
        return body.look(self._catalogue.fingerprints[body]).painted(colour_from_name(body.name))

    def _prepare(self, body: Body) -> tuple[list[Drawable], tuple[float, ...]]:
        """Its parts, and the origin of its model. No object is drawn large enough to show a finer texture."""
        look, side = self._look(body), max(1024, 2 * max(self._job.width, self._job.height) // 1024 * 1024)
        return [Drawable.from_part(part, side) for part in look.parts], tuple(bop.model_origin(look).tolist())
