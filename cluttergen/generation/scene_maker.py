"""Making numbered scenes, and writing them in each format."""

import collections
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.config import JobConfig
from cluttergen.env import ClutterEnv, Stage, envs_in, new_world
from cluttergen.evaluation.placer import Placer
from cluttergen.formats.asset_files import AssetFiles
from cluttergen.formats.exports import Exporter
from cluttergen.formats.scene_files import SceneReader, scene_bytes
from cluttergen.generation.requirements import required_objects
from cluttergen.generation.scene_folder import SUFFIXES, add_files, scene_path
from cluttergen.task.observations import Arrays
from cluttergen.task.region import Scene
from common.envs.base import stack_arrays
from common.errors import UserError, notice
from common.evaluation import seeded_sampling
from common.run.seeds import Stream, derive_seed

_TRIAL_EPISODES, _TRIAL_S = 300, 30.0
"""A job whose first stable scene takes longer than either is refused."""
_HOPELESS_EPISODES = 5000
_ROUNDS, _ROUNDS_WEIGHT = 8, 4
"""A scene that has run out of room gets so many rounds of attempts, and each episode then counts as so many."""


class SceneMaker:
    """A scene depends on the job's seed and its own number alone, so it is the same whichever process makes it."""

    def __init__(self, placer: Placer, job: JobConfig, asset_files: dict[ObjectAsset, AssetFiles]) -> None:
        self._placer, self._job, self._asset_files = placer, job, asset_files
        self._task, self._world = placer.config.task, new_world(placer.config.task)
        self._out, self.reader = Path(job.out), SceneReader(placer.assets.supports, asset_files)
        self.exporter = Exporter(self._task.physics, asset_files)
        self._envs = envs_in(self._world, placer.config, placer.assets, placer.arrangement.scenes_per_batch)
        pool = placer.assets.pool
        labelled = [item for item in pool if not item.is_distractor]
        self._required = required_objects(job.require, labelled, self._task.num_objects)
        self._required += [list(range(len(labelled), len(pool)))] * job.distractors

    def write(self, indices: list[int]) -> int:
        return self.save(self.texts(indices))

    def texts(self, indices: list[int], on_trial: bool = False) -> dict[int, bytes]:
        """The JSON of new scenes."""
        scenes = self.make(indices, on_trial)
        return {index: scene_bytes(self._job.seed, scene, self._asset_files) for index, scene in scenes.items()}

    def save(self, texts: dict[int, bytes]) -> int:
        """Returns the number of scenes. Each JSON file follows its exports, and so marks the scene as whole."""
        formats = [kind for kind in self._job.formats if kind != "json"]
        for index, text in texts.items():
            path = scene_path(self._out, index)
            # From the text, so that an export is the same whether it is made now or added later.
            exports = self._exports(path, self.reader.read(path, text), formats) if formats else {}
            add_files(self._out, exports | {path.name: text})
        return len(texts)

    def add_formats(self, index: int, formats: list[str]) -> int:
        """Export a scene as its file now has it. Returns 1, the number of scenes that it has dealt with."""
        path = scene_path(self._out, index)
        try:
            scene = self.reader.read(path)
        except UserError as error:
            notice(f"Not exporting {path.stem} as {', '.join(formats)}: {error}.")
        else:
            add_files(self._out, self._exports(path, scene, formats))
        return 1

    def make(self, indices: list[int], on_trial: bool = False) -> dict[int, Scene]:
        """Stable scenes for some numbers of one batch. The whole batch is played, whichever of it is wanted."""
        size = len(self._envs)
        first, started = indices[0] - indices[0] % size, time.monotonic()
        # A world remembers old contacts, which would tie a batch to those before it.
        self._world.clear()
        envs = dict(enumerate(self._envs, first))
        playing = {index: self._begin(env, index) for index, env in envs.items()}
        failures, effort = collections.Counter[str](), 0
        with seeded_sampling(derive_seed(Stream.GENERATION, self._job.seed, first, size)):
            while playing.keys() & indices:
                actions = self._placer.act(stack_arrays(list(playing.values()))).numpy()
                for index, action in zip(list(playing), actions, strict=True):
                    playing[index], _, over, _, info = (env := envs[index]).step(action)
                    if info["success"]:
                        del playing[index]
                        failures, effort = collections.Counter(), 0
                    elif over:
                        name = self._placer.assets.pool[info["item"]].name
                        failures[
                            "the scene did not stay put" if info["calm"] else f"{name} found no place to rest"
                        ] += 1
                        effort += 1 if info["calm"] or env.stage.rounds == 1 else _ROUNDS_WEIGHT
                        if not info["calm"]:
                            env.stage = env.stage._replace(rounds=_ROUNDS, is_crowded=True)
                        playing[index] = env.reset()[0]
                failing_trial = on_trial and len(playing) == size
                is_late = (
                    failing_trial and failures.total() >= max(2 * size, 8) and time.monotonic() - started > _TRIAL_S
                )
                if is_late or effort >= (_TRIAL_EPISODES if failing_trial else _HOPELESS_EPISODES):
                    raise self._refusal(failures, min(envs[index].stage.num_objects or 0 for index in playing))
        return {index: envs[index].scene for index in indices}

    def close(self) -> None:
        self._world.close()

    def _begin(self, env: ClutterEnv, index: int) -> Arrays:
        """The number of objects is drawn once for a scene. Drawn for each try, small numbers would win."""
        most, seed = self._task.num_objects, derive_seed(Stream.GENERATION, self._job.seed, index)
        least = self._job.min_num_objects + self._job.distractors if self._job.min_num_objects else most
        least = max(least, len(self._required))
        count = int(np.random.default_rng([seed, 1]).integers(least, most + 1))
        env.stage = Stage(count, shortcuts=True, required=self._required)
        return env.reset(seed=seed, options={"episode": index})[0]

    def _exports(self, path: Path, scene: Scene, formats: Iterable[str]) -> dict[str, bytes]:
        return {path.stem + SUFFIXES[kind]: self.exporter.scene(kind, path.stem, scene) for kind in formats}

    def _refusal(self, failures: collections.Counter[str], count: int) -> UserError:
        x_m, y_m = self._envs[0].sites[0].half_extents
        larger = "a larger --support" if self._task.support else "larger --table-half-extents"
        return UserError(
            f"{failures.total()} tries gave no stable scene of {count} objects on {2 * x_m:.2g} × "
            f"{2 * y_m:.2g} m, most often because {failures.most_common(1)[0][0]}; lower --num-objects, give {larger}, "
            "or check --units and --up-axis"
        )
