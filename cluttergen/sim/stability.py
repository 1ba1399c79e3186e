"""Checking that a whole scene is stable."""

from typing import NamedTuple

import numpy as np

from cluttergen.assets.physics import GRAVITY, STABLE_DRIFT_M, STABLE_WAIT_S, any_overlap, run_for
from cluttergen.sim.bodies import Bodies
from cluttergen.task.region import Placement, Scene

_CHECK_S, _CHECKS_TO_FALL = 0.1, 5
"""The time between two looks at a scene. One that has failed is left for so many, to come to lie."""
_STILL_M = 0.001
"""A scene is still if, at its present speed, no point would move so far in the rest of the wait."""
_TILT_S, _TILTS = 0.1, [(1, 0), (-1, 0), (-1, 0), (1, 0), (0, 1), (0, -1), (0, -1), (0, 1)]
"""In this order, an object that rolls freely ends where it began."""


class StabilityCheck(NamedTuple):
    """With every object free, nothing may overlap by more than 3 mm or move by `max_drift_m` in `wait_s`."""

    max_drift_m: float = STABLE_DRIFT_M
    wait_s: float = STABLE_WAIT_S
    rounds: int = 1
    """A scene that moves is checked again as it came to lie, until it has had so many checks."""
    max_fall_m: float = 0.08
    """One that moves farther has collapsed, and gets no more."""
    from_sources: bool = False
    """Load the user's own URDFs, with their joints, wherever the scene file will name those."""
    tilt_deg: float = 0.0
    """Before the wait, gravity leans this far to each side, so that what is only just balanced falls."""

    def settled_scene(self, bodies: Bodies, scene: Scene, stop_when_still: bool) -> Scene | None:
        """The scene if it is stable, or as it has come to lie if that is, or else None."""
        for _ in range(self.rounds):
            # As in a fresh world, since parked bodies lose their contacts. Loading a scan again would take 60 ms.
            bodies.arrange(scene.support, [])
            bodies.client.performCollisionDetection()
            support, *ids = bodies.arrange(scene.support, scene.placed)
            bodies.set_free(set(ids))
            if any_overlap(bodies.client, [support, *ids]):
                return None
            drift_m = self._drift_m(bodies, dict(zip(ids, scene.placed, strict=True)), stop_when_still)
            if drift_m > self.max_fall_m:
                return None
            if drift_m <= self.max_drift_m:
                return scene
            items = [item for item, _ in scene.placed]
            scene = scene._replace(placed=list(map(Placement, items, map(bodies.pose, ids))))
        return None

    def _drift_m(self, bodies: Bodies, placements: dict[int, Placement], stop_when_still: bool) -> float:
        """The farthest that any point gets from where it began."""
        client, drift_m, checks = bodies.client, 0.0, round(self.wait_s / _CHECK_S)

        def points() -> np.ndarray:
            rows = []
            for body, (item, _) in placements.items():
                links = client.getLinkStates(body, range(client.getNumJoints(body))) if item.joints else ()
                rows += [bodies.pose(body).apply(item.points[:16]), *(link[0] for link in links or ())]
            return np.vstack(rows)

        start = now = points()
        if self.tilt_deg:
            for x, y in GRAVITY * np.tan(np.radians(self.tilt_deg)) * np.array(_TILTS):
                client.setGravity(x, y, -GRAVITY)
                run_for(client, _TILT_S)
            client.setGravity(0, 0, -GRAVITY)
            for body in placements:
                client.resetBaseVelocity(body, (0, 0, 0), (0, 0, 0))
        for check in range(1, checks + 1):
            run_for(client, _CHECK_S)
            before, now = now, points()
            drift_m = max(drift_m, float(np.linalg.norm(now - start, axis=1).max()))
            is_still = check > 1 and np.abs(now - before).max() * (checks - check) < _STILL_M
            if (drift_m > self.max_drift_m and check >= _CHECKS_TO_FALL) or (stop_when_still and is_still):
                break
        return drift_m
