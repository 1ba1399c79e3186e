"""The work of `evaluate`."""

import functools
from typing import Any

from cluttergen.baselines import BASELINES
from cluttergen.config import FAST, PROJECT, EvaluateConfig
from cluttergen.episodes import make_envs, play
from cluttergen.policy import Policy, saved_pool
from cluttergen.preparation import load_pool
from common.checkpoint import load_checkpoint
from common.evaluation import Report
from common.files import make_folder
from common.seeds import Stream, derive_seed

_ENVS = 32


def evaluate(**settings: Any) -> Report:
    """Takes the fields of `EvaluateConfig`. The task's come from the checkpoint unless they are given."""
    request = EvaluateConfig().replace(**settings)
    options, policy = request.evaluation, request.baseline.policy
    # A baseline needs no checkpoint, but takes its task from one if that is given.
    checkpoint = load_checkpoint(options.checkpoint, PROJECT) if policy == "learned" or options.checkpoint else None
    trained = (checkpoint.settings(FAST) if checkpoint else FAST).replace(rendering=False, num_workers=None)
    config = trained.replace(
        **{name: settings[name] for name in settings.keys() & (request.task.flat() | request.workers.flat())}
    )
    other_files = settings.keys() & {"objects", "units", "up_axis"}
    pool = saved_pool(checkpoint) if checkpoint and not other_files else load_pool(config.task)
    if checkpoint and policy == "learned":
        act: Any = functools.partial(Policy(checkpoint).model.act, deterministic=options.deterministic)
    else:
        act = BASELINES[policy]
    folder = None if options.out is None else make_folder(options.out)
    seed = derive_seed(Stream.EVALUATION, options.seed)
    with make_envs(config, pool, min(_ENVS, options.episodes)) as env:
        episodes = play(env, act, config.task, pool, options.episodes, seed, show_progress=True)
    report = episodes.report()
    if folder is not None:
        report.write(folder)
        episodes.write_pictures(folder / "scenes.png")
    return report
