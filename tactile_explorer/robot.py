"""Naming a part with a real probe."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from common.evaluation import seeded_sampling
from tactile_explorer.assets.parts import radius_m
from tactile_explorer.config import CONTACT_TOLERANCE_M
from tactile_explorer.deployment.survey import Reading, Survey
from tactile_explorer.models.agent import load_agent
from tactile_explorer.models.explorers.base import FIRST_ANSWER
from tactile_explorer.models.fitting.matching import Match
from tactile_explorer.models.pose_verifier import Identification, Pose, PoseVerifier, Status
from tactile_explorer.sim.approach import contact_retries, plan_approach
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import CONTACT, UNKNOWN, Probes

__all__ = ["Answer", "Identifier", "Pose"]

_POLICY_MOVES_PER_SIDE = 2
"""A policy that is still unsure after twice the grid's side in moves has met something that it was not trained for."""
_MOVES_PER_BORDER_CELL = 2.3
_FAVOURED_SHARE = 0.9
_MOST_MISFIT_OF_A_GUIDE = 5.0


@dataclass(frozen=True)
class Answer:
    """What `Identifier.identify` found."""

    prediction: int | None
    """The likeliest part, also if it is unsure of it. None if no pose of that part explains what was felt."""
    name: str | None
    """None unless `status` is "known"."""
    confidence: float
    actions: int
    """Moves after the approach or the search."""
    grid: np.ndarray
    status: Status = "known"
    """"known", "unsure", or with an open set also "unknown" or "empty"."""
    pose: Pose | None = None
    """Where a known part lies."""
    moves: int = 0
    """All calls of `try_move`, those of the search too."""
    best_guess: str | None = None
    """The name of the part that fits best, whatever the status. None if nothing was touched."""
    outline: shapely.Geometry | None = None
    """That part's outline where it fits best, in metres."""
    reason: str = ""
    """Why the status is not "known"."""


class Identifier:
    """Drives a probe through `try_move(move)`, and names a part only after feeling all the way round it.

    `try_move` must go one cell up (0, towards -x), right (1, +y), down (2, +x) or left (3, -y), and on touching return
    to the cell that it came from. It returns whether it touched; or, for a touch, the (x, y) in metres at which its
    centre was, if it can measure that to within `tolerance_m`. It is never asked to leave the workspace.

    `settings` are those of `evaluate`, such as `objects=` and `reach_m=`. `flip=` and `open_set=` work with any
    checkpoint. With `objects=` and no checkpoint it needs no training. `explorer=None` follows the outline from the
    first contact on, with no policy's moves before that.
    """

    def __init__(
        self,
        try_move: Callable[[int], Reading],
        checkpoint: str | Path | None = None,
        *,
        tolerance_m: float = CONTACT_TOLERANCE_M,
        **settings: Any,
    ) -> None:
        self._tolerance_m = tolerance_m
        untrained = checkpoint is None and "objects" in settings and "discriminator" not in settings
        self._has_policy = settings.get("explorer", None if untrained else "") is not None
        if not self._has_policy:
            untrained_method = {} if checkpoint else {"discriminator": "dummy", "search": True}
            settings = untrained_method | settings | {"explorer": "edge"}
        allowed = {name: settings.pop(name) for name in ("flip", "open_set") if name in settings}
        self._try_move, self._agent = try_move, load_agent(checkpoint, **settings)
        self.parts, self.task = self._agent.parts, self._agent.config.task.replace(start_on_border=True, **allowed)
        self._verifier = PoseVerifier(self.parts, self.task, self._agent.config.method)
        # A checkpoint's own limit was set for the policy alone, and leaves no room to confirm its answer.
        self._most_actions = self.task.max_ep_len if "max_ep_len" in settings else self.task.cells**2
        self._approach = (
            plan_approach(self.parts, self._agent.config.task).moves if self._has_policy else self._search_anywhere
        )
        self._start()
        self._warm_up()

    def identify(self, seed: int = 0, on_move: Callable[[], None] | None = None) -> Answer:
        """Find a part, feel all the way round it, and name it. The probe must start in the corner cell (0, 0).

        `on_move` is called after each move, for showing progress.
        """
        self._start(on_move)
        survey = self.survey
        self._walk(self._approach)
        own_task = self._agent.config.task
        if self._has_policy and (survey.has_contact or not own_task.start_on_border):
            self._run_policy(seed)
        if self._has_policy and not survey.has_contact and not (own_task.searches and own_task.start_on_border):
            self._search_from_the_nearest_corner()
        if not survey.has_contact:
            return self._answer(self._verifier.verify(survey.grid, []))
        expect: Callable[[], np.ndarray] | None = self._guide()
        while survey.trace(expect):
            matches = self._match()
            if self._look_for_other_pieces(matches):
                continue
            found = self._verifier.verify(survey.grid, matches, stopped=survey.moves >= survey.limit)
            if expect is None or self._verifier.is_settled(matches, found):
                return self._answer(found)
            expect = None
        return self.answer_so_far()

    def answer_so_far(self) -> Answer:
        """What the readings say of a run that was cut short. It never gives a name, only a best guess."""
        return self._answer(self._verifier.verify(self.survey.grid, self._match(), stopped=True))

    def moves_left(self) -> float:
        """An estimate, for showing progress while `identify` runs."""
        lap = _MOVES_PER_BORDER_CELL * float(self._verifier.faces.lengths.mean())
        if self.survey.has_contact:
            return max(lap - (self.survey.moves - self._approach_moves), 0.05 * lap)
        # A search goes first where parts are likeliest, so it seldom needs all of its path.
        return lap + max(len(self._approach) - self.survey.moves, 0) / 6

    def _start(self, on_move: Callable[[], None] | None = None) -> None:
        self.survey = Survey(self._try_move, self.task.cells, contact_retries(self.task), on_move)
        """The readings of the latest run, also while it is under way."""
        self._approach_moves = 0

    @functools.cached_property
    def _search_anywhere(self) -> np.ndarray:
        room_m = self.task.workspace_m - 1.5 * float(np.median([radius_m(shape) for shape in self.parts.outlines]))
        anywhere = self.task.replace(search=True, translate=True, translate_range=max(room_m, 0.0), num_orientations=-1)
        return plan_approach(self.parts, anywhere).moves

    def _walk(self, moves: np.ndarray) -> None:
        """Follow a fixed path up to the first contact."""
        any(self.survey.move(move) for move in moves.tolist())
        self._approach_moves = self.survey.moves
        self.survey.limit = self.survey.moves + self._most_actions

    def _search_from_the_nearest_corner(self) -> None:
        survey, corners = self.survey, np.zeros((self.task.cells,) * 2, bool)
        survey.limit, corners[0, 0], corners[-1, -1] = np.inf, True, True
        if not corners[survey.path[-1]]:
            survey.visit(corners)
        moves = self._search_anywhere if survey.path[-1] == (0, 0) else (self._search_anywhere + 2) % 4
        self._walk(moves[:0] if survey.has_contact else moves)

    def _run_policy(self, seed: int) -> None:
        """Let the policy explore until its discriminator favours one part."""
        agent, survey, rng = self._agent, self.survey, np.random.default_rng(seed)
        belief = agent.discriminator.predict(survey.probes)
        with seeded_sampling(seed):
            for _ in range(min(_POLICY_MOVES_PER_SIDE * self.task.cells, self._most_actions)):
                action = int(agent.decide(survey.probes, belief, rng)[0])
                if action >= FIRST_ANSWER or self._favourite(belief) is not None:
                    break
                survey.move(action)
                belief = agent.discriminator.update(belief, survey.probes)

    def _favourite(self, belief: Belief) -> int | None:
        known = belief.probabilities[0, : len(self.parts)]
        return int(known.argmax()) if known.max() > _FAVOURED_SHARE * known.sum() else None

    def _guide(self) -> Callable[[], np.ndarray]:
        """A map of the contacts to expect. It is blank until the discriminator favours a part, and once that fails."""
        discriminator, matcher, survey = self._agent.discriminator, self._verifier.matcher, self.survey
        belief, match = discriminator.predict(survey.probes), None

        def expect() -> np.ndarray:
            nonlocal belief, match
            if match is None:
                belief = discriminator.update(belief, survey.probes)
                if (part := self._favourite(belief)) is None or not survey.has_contact:
                    return np.zeros(survey.grid.shape, bool)
                match = self._match()[part]
            pose, misfit = matcher.follow(match.face, match.pose, survey.grid)
            match = dataclasses.replace(match, pose=pose)
            return matcher.contact_map(match.face, pose) & (misfit < _MOST_MISFIT_OF_A_GUIDE)

        return expect

    def _look_for_other_pieces(self, matches: list[Match]) -> bool:
        """Feel where a part that still fits would have a separate piece. Says whether there was such a place."""
        survey = self.survey
        expected = self._verifier.expected_contacts(matches)
        contacts = (survey.grid == CONTACT).sum()
        # A few free cells in a row rule the piece out, where a single one could be noise.
        for visits in range(4):
            if not survey.visit(expected & (survey.grid == UNKNOWN), across_unknown=True):
                return visits > 0
            if (survey.grid == CONTACT).sum() > contacts:
                break
        return True

    def _match(self) -> list[Match]:
        survey = self.survey
        return (
            self._verifier.matcher.match(survey.grid, survey.contacts_m, self._tolerance_m)
            if survey.has_contact
            else []
        )

    def _answer(self, found: Identification) -> Answer:
        best_guess = None if found.best_guess is None else self.parts.names[found.best_guess]
        return Answer(
            found.prediction,
            best_guess if found.status == "known" else None,
            found.confidence,
            self.survey.moves - self._approach_moves,
            self.survey.probes.images()[0, 0],
            found.status,
            found.pose,
            self.survey.moves,
            best_guess,
            found.outline,
            found.reason,
        )

    def _warm_up(self) -> None:
        """Load the compiled kernels now, so that the probe does not wait for them in the middle of a run."""
        probes = Probes.blank(1, self.task.cells)
        probes.grids[0, 2:6, 2] = CONTACT
        with seeded_sampling(0):
            self._agent.decide(probes, self._agent.discriminator.predict(probes), np.random.default_rng(0))
        self._verifier.expected_contacts(self._verifier.matcher.match(probes.grids[0]))
