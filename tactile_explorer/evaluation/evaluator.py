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
from tactile_explorer.evaluation.replays import write_gif, write_touch_maps
from tactile_explorer.models.agent import load_agent
from tactile_explorer.sim.backends import make_contacts
from tactile_explorer.sim.contact import GeometricContacts
from tactile_explorer.sim.part_checks import check_parts
from tactile_explorer.sim.simulator import Simulator


def evaluate(**settings: Any) -> Report:
    """Takes the fields of `EvaluateConfig`. The task's and the method's come from the checkpoint unless given."""
    options = EvaluateConfig().replace(**settings).evaluation
    changes = {name: value for name, value in settings.items() if name not in options.flat()}
    agent = load_agent(options.checkpoint, **{"render_pybullet": False, "render_ob": False} | changes)
    task, names = agent.config.task, agent.parts.names
    if changes.keys() & task.flat().keys() - {"sensor_noise", "max_ep_len", "terminal_confidence"}:
        check_parts(agent.parts, task)
    folder = None if options.out is None else make_folder(options.out)
    seed = derive_seed(Stream.EVALUATION, options.seed)
    with contextlib.closing(make_contacts(agent.parts, task)) as contacts:
        episodes = play(agent, Simulator(contacts), options.episodes, seed, options.deterministic, show_progress=True)
    report = episodes.report(names)
    if folder is not None:
        with output_folder(folder) as new:
            report.write(new)
            np.save(new / "grids.npy", episodes.ends.images())
            np.save(new / "moves.npy", episodes.moves)
            maps = GeometricContacts(agent.parts, task).maps(episodes.scenes)
            write_html_report(new / "report.html", episodes, report, names, maps)
            write_gif(new / "episodes.gif", episodes, names, maps)
            write_touch_maps(new / "touch_maps.png", episodes, names, maps)
    return report
