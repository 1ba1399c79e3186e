"""Checking that a whole scene is stable."""

import functools
from typing import NamedTuple

import numpy as np

from cluttergen.assets.physics import GRAVITY, STABLE_DRIFT_M, STABLE_WAIT_S, any_overlap, run_for
from cluttergen.config import TaskConfig
from cluttergen.sim.bodies import Bodies
from cluttergen.task.region import Placement, Scene

_CHECKS = 20
_STILL_M = 0.001
"""A scene is still if, at its present speed, no point would move so far in the rest of the wait."""
_CHECKS_TO_FALL = 5
"""A scene that has failed is left for so many checks, to come to lie."""
_TILT_S, _TILTS = 0.1, [(1, 0), (-1, 0), (-1, 0), (1, 0), (0, 1), (0, -1), (0, -1), (0, 1)]
"""In this order, an object that rolls freely ends where it began."""


class StabilityRule(NamedTuple):
    """With every object free, nothing may overlap by more than 3 mm or move by `max_drift_m` in 2 s."""

    max_drift_m: float = STABLE_DRIFT_M
    rounds: int = 1
    """A scene that moves is checked again as it came to lie, until it has had so many checks."""
    max_fall_m: float = 0.08
    """One that moves farther has collapsed, and gets no more."""
    from_sources: bool = False
    """Load the user's own URDFs, with their joints, wherever the scene file will name those."""
    tilt_deg: float = 0.0
    """Before the wait, gravity leans this far to each side, so that what is only just balanced falls."""


class StabilityChecker:
    def __init__(self, task: TaskConfig, rule: StabilityRule) -> None:
        self._task, self._rule = task.replace(rendering=False), rule

    def settled_scene(self, scene: Scene, stop_when_still: bool = False) -> Scene | None:
        """The scene if it is stable, or as it has come to lie if that is, or else None."""
        for _ in range(self._rule.rounds):
            support, *bodies = self._load(scene)
            if any_overlap(self._bodies.client, [support, *bodies]):
                return None
            drift_m = self._drift_m(bodies, scene, stop_when_still)
            if drift_m > self._rule.max_fall_m:
                return None
            if drift_m <= self._rule.max_drift_m:
                return scene
            items = [item for item, _ in scene.placed]
            scene = scene._replace(placed=list(map(Placement, items, map(self._bodies.pose, bodies))))
        return None

    def clear(self) -> None:
        if "_bodies" in vars(self):
            self._bodies.clear()

    def close(self) -> None:
        if "_bodies" in vars(self):
            self._bodies.client.close()

    @functools.cached_property
    def _bodies(self) -> Bodies:
        """Connected at the first check, since a world takes memory and most training makes none."""
        return Bodies(self._task, self._rule.from_sources)

    def _load(self, scene: Scene) -> list[int]:
        """As in a fresh world: parked bodies lose their contacts. Loading a scan again would take 60 ms."""
        self._bodies.arrange(scene.support, [])
        self._bodies.client.performCollisionDetection()
        bodies = self._bodies.arrange(scene.support, scene.placed)
        self._bodies.set_free(set(bodies[1:]))
        return bodies

    def _drift_m(self, bodies: list[int], scene: Scene, stop_when_still: bool) -> float:
        """The farthest that any point gets from where it began."""
        client, drift_m = self._bodies.client, 0.0

        def points() -> np.ndarray:
            rows = []
            for body, (item, _) in zip(bodies, scene.placed, strict=True):
                links = client.getLinkStates(body, range(client.getNumJoints(body))) if item.joints else ()
                rows += [self._bodies.pose(body).apply(item.points[:16]), *(link[0] for link in links or ())]
            return np.vstack(rows)

        start = now = points()
        if self._rule.tilt_deg:
            self._tilt(bodies)
        for check in range(1, _CHECKS + 1):
            run_for(client, STABLE_WAIT_S / _CHECKS)
            before, now = now, points()
            drift_m = max(drift_m, float(np.linalg.norm(now - start, axis=1).max()))
            is_still = check > 1 and np.abs(now - before).max() * (_CHECKS - check) < _STILL_M
            has_failed = drift_m > self._rule.max_drift_m and check >= _CHECKS_TO_FALL
            if has_failed or (stop_when_still and is_still):
                break
        return drift_m

    def _tilt(self, bodies: list[int]) -> None:
        client = self._bodies.client
        for x, y in GRAVITY * np.tan(np.radians(self._rule.tilt_deg)) * np.array(_TILTS):
            client.setGravity(x, y, -GRAVITY)
            run_for(client, _TILT_S)
        client.setGravity(0, 0, -GRAVITY)
        for body in bodies:
            client.resetBaseVelocity(body, (0, 0, 0), (0, 0, 0))
