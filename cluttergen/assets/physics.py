"""The physics that every PyBullet world here has, and the limits within which a scene is stable."""

import itertools
from collections.abc import Iterable

from common.sim.bullet import Client

RATE_HZ = 240
GRAVITY = 9.8
DEFAULT_FRICTION = 0.5
"""PyBullet's, for a link that states none."""
STABLE_OVERLAP_M, STABLE_DRIFT_M, STABLE_WAIT_S = 0.003, 0.005, 2.0


def clear(client: Client) -> None:
    """Empty a world. It has no floor, so what falls off is never settled."""
    client.resetSimulation()
    client.setGravity(0, 0, -GRAVITY)
    client.setPhysicsEngineParameter(fixedTimeStep=1 / RATE_HZ, deterministicOverlappingPairs=1)


def any_overlap(client: Client, bodies: Iterable[int]) -> bool:
    """Whether two of the bodies overlap by more than a stable scene allows."""
    return any(client.getClosestPoints(*pair, -STABLE_OVERLAP_M) for pair in itertools.combinations(bodies, 2))


def run_for(client: Client, seconds: float) -> None:
    for _ in range(round(seconds * RATE_HZ)):
        client.stepSimulation()
