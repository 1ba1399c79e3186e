"""Evaluate a checkpoint or a baseline."""

import contextlib
from typing import Any

import numpy as np

from common.evaluation import Report
from common.run.seeds import Stream, derive_seed
from common.storage.files import make_folder
from common.storage.outputs import output_folder
from tactile_explorer.config import EvaluateConfig
from tactile_explorer.evaluation.episodes import play
from tactile_explorer.evaluation.html_report import write_html_report
from tactile_explorer.evaluation.pictures import EpisodePictures
from tactile_explorer.evaluation.replays import write_gif, write_touch_maps
from tactile_explorer.models.agent import load_agent
from tactile_explorer.sim.backends import open_simulator
from tactile_explorer.sim.contact import GeometricContacts
from tactile_explorer.sim.part_checks import check_parts


def evaluate(**settings: Any) -> Report:
    """Takes the fields of `EvaluateConfig`. The task's and the method's come from the checkpoint unless given."""
    options = EvaluateConfig().replace(**settings).evaluation
    changes = {name: value for name, value in settings.items() if name not in options.flat()}
    # An open-set policy can be tried on the known parts alone.
    known_only = changes.get("open_set") is False
    if known_only:
        del changes["open_set"]
    agent = load_agent(options.checkpoint, **{"render_pybullet": False, "render_ob": False} | changes)
    task = agent.config.task
    if known_only:
        task = task.replace(open_set=False, search=task.searches)
    if changes.keys() & task.flat().keys() - {"sensor_noise", "max_ep_len", "terminal_confidence"}:
        check_parts(agent.parts, task)
    folder = None if options.out is None else make_folder(options.out)
    seed = derive_seed(Stream.EVALUATION, options.seed)
    with contextlib.closing(open_simulator(agent.parts, task, seed)) as simulator:
        episodes = play(agent, simulator, options.episodes, seed, options.deterministic, show_progress=True)
    report = episodes.report()
    if folder is not None:
        with output_folder(folder) as new:
            report.write(new)
            np.save(new / "grids.npy", episodes.ends.images())
            np.save(new / "moves.npy", episodes.moves)
            maps = GeometricContacts(episodes.sampler.shapes, task).maps(episodes.scenes)
            pictures = EpisodePictures(episodes, maps, task.cell_m)
            write_html_report(new / "report.html", pictures, report)
            write_gif(new / "episodes.gif", pictures)
            write_touch_maps(new / "touch_maps.png", pictures)
    return report
