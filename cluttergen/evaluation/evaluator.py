"""Evaluate a checkpoint or a baseline."""

import functools
from typing import Any

from cluttergen.config import EvaluateConfig
from cluttergen.evaluation.episodes import Episodes, make_envs
from cluttergen.evaluation.placer import Placer
from common.evaluation import Report, run_episodes
from common.run.seeds import Stream, derive_seed
from common.storage.files import make_folder
from common.storage.outputs import output_folder

_ENVS = 32


def evaluate(**settings: Any) -> Report:
    """Takes the fields of `EvaluateConfig`. The task's come from the checkpoint unless they are given."""
    options, placer = EvaluateConfig().replace(**settings).evaluation, Placer.from_settings(settings)
    config, assets = placer.config, placer.assets
    act = functools.partial(placer.act, deterministic=options.deterministic)
    folder = None if options.out is None else make_folder(options.out)
    seed = derive_seed(Stream.EVALUATION, options.seed)
    with make_envs(config, assets, min(_ENVS, options.episodes)) as env:
        episodes = Episodes(config.task, assets, run_episodes(env, act, options.episodes, seed, show_progress=True))
    report = episodes.report()
    if folder is not None:
        with output_folder(folder) as new:
            report.write(new)
            episodes.write_images(new / "scenes.png")
    return report
