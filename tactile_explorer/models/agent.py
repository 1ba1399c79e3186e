"""An explorer and a discriminator, working together."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from torch import nn

from common.checkpoint import load_checkpoint, load_networks
from common.errors import UserError, notice
from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import FAST, PROJECT, TRAINED_DISCRIMINATORS, TRAINED_EXPLORERS, Config, TaskConfig
from tactile_explorer.models.baselines import RULES, ExplorerInput
from tactile_explorer.models.discriminators.base import Discriminator
from tactile_explorer.models.discriminators.bayes import Bayes
from tactile_explorer.models.discriminators.bounds import Dummy, GroundTruth
from tactile_explorer.models.discriminators.fitted import FitClassifier, Fitted, FittedBelief
from tactile_explorer.models.discriminators.learned import (
    Classifier,
    EmbeddingClassifier,
    Learned,
    MatchClassifier,
    PaperClassifier,
)
from tactile_explorer.models.explorer_networks import EgocentricExplorer, ExplorerNetwork, make_explorer_network
from tactile_explorer.models.fitting.evidence import expected_contacts
from tactile_explorer.models.pose_table import PoseTable
from tactile_explorer.models.pose_verifier import PoseVerifier
from tactile_explorer.sim.contact import GeometricContacts, Scenes
from tactile_explorer.sim.part_checks import placed_parts
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import CONTACT, Probes
from tactile_explorer.task.move_masks import (
    moves_near_contacts,
    open_moves,
    productive_moves,
    without_redundant_contacts,
)

FIRST_ANSWER = 4
"""Action `FIRST_ANSWER + k` ends the episode with the answer k."""

_POSES, _POSES_IN_ALL, _FEWEST_POSES = 20_000, 400_000, 6000
_FARTHEST_FROM_A_CONTACT_CELLS = 10
_POSE_GAP_ERROR_RATE = 0.025
"""Even without noise, cells on the outline disagree with the nearest of the sampled poses."""


class Agent:
    """The pair that `config.method` names, with untrained networks."""

    def __init__(self, config: Config, parts: Parts) -> None:
        _share_torchs_threads()
        self.config, self.parts = config, parts
        all_in_one = config.method.explorer == "all_in_one"
        self.classes = len(parts) + config.task.open_set
        """The parts, and in an open set one more for all others."""
        self.verifier = PoseVerifier(parts, config.task, config.method)
        self.discriminator = Dummy(self.classes) if all_in_one else self._make_discriminator()
        self.guide = self.discriminator
        """The discriminator whose belief the explorer's network was trained to read."""
        self.network: ExplorerNetwork | None = None
        if config.method.explorer == "ppo" and config.fits_outlines and config.networks.network != "cnn":
            self.network = EgocentricExplorer()
        elif config.method.explorer in TRAINED_EXPLORERS:
            belief_size, answers = self.classes + self.guide.feature_size, self.classes if all_in_one else 0
            self.network = make_explorer_network(config.task.cells, belief_size, answers, config.networks)

    @property
    def modules(self) -> dict[str, nn.Module]:
        """The networks, by role."""
        roles = {"explorer": self.network, "discriminator": self.classifier}
        return {role: module for role, module in roles.items() if module is not None}

    @property
    def classifier(self) -> Classifier | None:
        """The discriminator's network, if it learns."""
        learns = self.config.method.discriminator in TRAINED_DISCRIMINATORS
        return self.discriminator.network if learns and isinstance(self.discriminator, Learned | Fitted) else None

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
        return np.where(
            sure, FIRST_ANSWER + belief.prediction, self.explore(probes, belief, rng, scenes, deterministic)
        )

    def explore(
        self,
        probes: Probes,
        belief: Belief,
        rng: np.random.Generator,
        scenes: Scenes | None = None,
        deterministic: bool = False,
    ) -> np.ndarray:
        if self.network is None:
            return RULES[self.config.method.explorer](ExplorerInput(probes, self.discriminator, scenes, rng, belief))
        if self.guide is not self.discriminator:
            belief = self.guide.predict(probes, scenes)
        obs = self.network.observe(probes, belief, self.allowed_moves(probes, belief))
        return self.network.act(obs, deterministic).cpu().numpy()

    def found_nothing(self, probes: Probes) -> np.ndarray:
        """[N]: whether a search has swept the workspace in vain, which leaves nothing to explore."""
        if not (self.config.task.searches and self.config.task.start_on_border):
            return np.zeros(len(probes), bool)
        return probes.grids.max((1, 2)) < CONTACT

    def allowed_moves(self, probes: Probes, belief: Belief, in_training: bool = False) -> np.ndarray:
        """[N, 4]: the moves that the learned explorer chooses among."""
        if not self.config.reward.mask_moves:
            return np.ones((len(probes), 4), bool) if in_training else open_moves(probes)
        if not isinstance(belief, FittedBelief):
            return productive_moves(probes)
        stays_near = self.config.task.start_on_border and not in_training
        moves = moves_near_contacts(probes, _FARTHEST_FROM_A_CONTACT_CELLS) if stays_near else productive_moves(probes)
        return without_redundant_contacts(moves, probes.grids, probes.fingers, expected_contacts(belief.features))

    def _make_discriminator(self) -> Discriminator:
        config, method, classes = self.config, self.config.method, self.classes
        if method.discriminator == "dummy":
            return Dummy(classes)
        members = config.networks.ensemble_size if method.discriminator == "ensemble" else 1
        if method.discriminator in TRAINED_DISCRIMINATORS and config.networks.network != "fast":
            classifier = PaperClassifier if config.networks.network == "cnn" else EmbeddingClassifier
            return Learned(classifier(config.task.cells, classes, members))
        if config.fits_outlines:
            network = FitClassifier(config.task.open_set, method.bayes_error_rate or config.task.sensor_noise, members)
            return Fitted(self.verifier.faces, len(self.parts), config.task, network)
        if method.discriminator == "gt":
            return GroundTruth(GeometricContacts(self.parts, config.task))
        if method.discriminator == "icp":
            from tactile_explorer.models.discriminators.icp import ICP  # Open3D is slow to import.

            return ICP(GeometricContacts(self.parts, config.task), method.icp_min_points, method.icp_yaws)
        # A tolerance adds a dimension to the poses, and widens two.
        poses = min(_POSES, max(_POSES_IN_ALL // classes, _FEWEST_POSES)) * (4 if method.tolerance_cells else 1)
        table = PoseTable(self.parts, config.task, method.poses or poses, method.tolerance_cells * config.task.cell_m)
        if method.discriminator == "bayes":
            return Bayes(table, method.bayes_error_rate or config.task.sensor_noise + _POSE_GAP_ERROR_RATE)
        return Learned(MatchClassifier(table, members))


def load_agent(source: str | Path | None = None, **changes: Any) -> Agent:
    """The agent in a checkpoint, or else the shipped one, with `changes` to the settings of its task or its method."""
    untrained = FAST.replace(**changes)
    method = untrained.method
    if (
        source is None
        and method.explorer not in TRAINED_EXPLORERS
        and method.discriminator not in TRAINED_DISCRIMINATORS
    ):
        if "search" not in changes and untrained.task.needs_search:
            untrained = untrained.replace(search=True)
        return Agent(untrained, placed_parts(untrained.task))
    checkpoint = load_checkpoint(source, PROJECT)
    trained_config, trained_parts = checkpoint.settings(FAST), Parts.from_state(checkpoint.policy["parts"])
    config = trained_config.replace(**{"search": trained_config.task.searches} | changes)
    other_files = changes.keys() & {"objects", "units"}
    if trained_parts.origins_m is None and not other_files:
        trained_parts = _with_origins(trained_parts, trained_config.task)
    with torch.random.fork_rng(devices=[]):
        agent = Agent(config, placed_parts(config.task) if other_files else trained_parts)
        if not agent.modules:
            return agent
        _require_trained(agent, trained_config, trained_parts)
        if agent.network is not None and config.method.discriminator != trained_config.method.discriminator:
            trained = Agent(config.replace(**trained_config.method.flat()), trained_parts)
            load_networks(trained.modules, checkpoint)
            agent.network, agent.guide = trained.network, trained.guide
            return agent
    load_networks(agent.modules, checkpoint)
    return agent


def _with_origins(parts: Parts, task: TaskConfig) -> Parts:
    """Release 1 did not store how it had recentred the parts, so read their files again."""
    with contextlib.suppress(UserError):
        if (again := placed_parts(task)).same_shapes(parts):
            return dataclasses.replace(parts, origins_m=again.origins_m)
    notice(f"The parts' files are no longer in {task.objects}, so answers have no pose; name them with --objects.")
    return parts


def _share_torchs_threads() -> None:
    """Numba would take every core, and as it starts it sets torch's count of OpenMP threads too."""
    count = torch.get_num_threads()
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(count)


def _require_trained(agent: Agent, trained: Config, trained_parts: Parts) -> None:
    for role in agent.modules:
        wanted, has = (getattr(config.method, role) for config in (agent.config, trained))
        if wanted != has or (role == "discriminator" and trained.method.explorer == "all_in_one"):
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
