"""An explorer and a discriminator, working together."""

from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from torch import nn

from common.checkpoint import load_checkpoint, load_networks
from common.errors import UserError, notice
from common.registry import bare_name
from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import FAST, PROJECT, Config
from tactile_explorer.models.discriminators.base import DISCRIMINATORS, Discriminator
from tactile_explorer.models.explorers.base import EXPLORERS, FIRST_ANSWER, Explorer, ExplorerInput
from tactile_explorer.models.pose_verifier import PoseVerifier
from tactile_explorer.sim.contact import Scenes
from tactile_explorer.sim.part_checks import placed_parts
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import CONTACT, Probes


class Agent:
    """The pair that `config.method` names, with untrained networks."""

    def __init__(self, config: Config, parts: Parts) -> None:
        _share_torchs_threads()
        self.config, self.parts = config, parts
        self.classes = len(parts) + config.task.open_set
        """The parts, and in an open set one more for all others."""
        self.verifier = PoseVerifier(parts, config.task, config.method)
        explorer, discriminator = variants(config)
        self.discriminator = discriminator.create(config, parts)
        self.explorer = explorer(config, self.discriminator, self.classes)

    @property
    def modules(self) -> dict[str, nn.Module]:
        """The networks, by role."""
        roles = {"explorer": self.explorer.network, "discriminator": self.discriminator.classifier}
        return {role: module for role, module in roles.items() if module is not None}

    def decide(
        self,
        probes: Probes,
        belief: Belief,
        rng: np.random.Generator,
        scenes: Scenes | None = None,
        deterministic: bool = False,
    ) -> np.ndarray:
        """Each finger's next action: an answer once `belief` is sure enough, and until then the explorer's choice."""
        sure = ((belief.confidence >= self.config.task.terminal_confidence) | belief.exhausted) & (
            belief.prediction >= 0
        )
        # A single contact may be noise on an empty table.
        sure[sure] = (probes.grids[sure] == CONTACT).sum((1, 2)) != 1
        inputs = ExplorerInput(probes, self.discriminator, scenes, rng, belief, deterministic)
        return np.where(sure, FIRST_ANSWER + belief.prediction, self.explorer.act(inputs))

    def found_nothing(self, probes: Probes) -> np.ndarray:
        """[N]: whether a search has swept the workspace in vain, which leaves nothing to explore."""
        if not (self.config.task.searches and self.config.task.start_on_border):
            return np.zeros(len(probes), bool)
        return probes.grids.max((1, 2)) < CONTACT


def variants(config: Config) -> tuple[type[Explorer], type[Discriminator]]:
    explorer = EXPLORERS[config.method.explorer]
    return explorer, DISCRIMINATORS[explorer.own_discriminator or config.method.discriminator]


def with_bare_names(config: Config) -> Config:
    """The config without the modules of its variants, as it is stored and as a stored one is read."""
    return config.replace(**{role: bare_name(getattr(config.method, role)) for role in ("explorer", "discriminator")})


def load_agent(source: str | Path | None = None, **changes: Any) -> Agent:
    """The agent in a checkpoint, or else the shipped one, with `changes` to the settings of its task or its method."""
    untrained = FAST.replace(**changes)
    if source is None and not any(variant.learns for variant in variants(untrained)):
        if "search" not in changes and untrained.task.needs_search:
            untrained = untrained.replace(search=True)
        return Agent(untrained, placed_parts(untrained.task))
    checkpoint = load_checkpoint(source, PROJECT)
    trained_config = with_bare_names(checkpoint.settings(FAST))
    trained_parts = Parts.from_state(checkpoint.policy["parts"])
    config = trained_config.replace(**{"search": trained_config.task.searches} | changes)
    other_files = changes.keys() & {"objects", "units"}
    if trained_parts.origins_m is None and not other_files:
        notice(f"The parts' files are no longer in {config.task.objects}, so answers have no pose; give --objects.")
    with torch.random.fork_rng(devices=[]):
        agent = Agent(config, placed_parts(config.task) if other_files else trained_parts)
        if not agent.modules:
            return agent
        _require_trained(agent, trained_config, trained_parts, checkpoint.policy)
        if agent.explorer.learns and bare_name(config.method.discriminator) != trained_config.method.discriminator:
            trained = Agent(config.replace(**trained_config.method.flat()), trained_parts)
            load_networks(trained.modules, checkpoint)
            agent.explorer = trained.explorer
            return agent
    load_networks(agent.modules, checkpoint)
    return agent


def _share_torchs_threads() -> None:
    """Numba would take every core, and as it starts it sets torch's count of OpenMP threads too."""
    count = torch.get_num_threads()
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(count)


def _require_trained(agent: Agent, trained: Config, trained_parts: Parts, stored: dict[str, Any]) -> None:
    for role in agent.modules:
        wanted, has = (getattr(config.method, role) for config in (agent.config, trained))
        if bare_name(wanted) != has or role not in stored:
            raise UserError(f"the checkpoint has no trained {role} '{wanted}'; train one with --{role} {wanted}")
    for name in "open_set", "searches":
        if getattr(agent.config.task, name) != getattr(trained.task, name):
            raise UserError(
                "--search, --flip and --open-set need a policy of their own; keep the checkpoint's, or train"
            )
    if not agent.parts.same_shapes(trained_parts):
        raise UserError(
            "the checkpoint was trained on other parts; train on these, "
            "or pass --explorer edge --discriminator bayes, which need no training"
        )
    if agent.config.task.cells != trained.task.cells:
        raise UserError(f"the checkpoint's grid has {trained.task.cells} cells a side; keep its --workspace-m")
