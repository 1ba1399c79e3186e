"""Trying a learner on the full task, within an allowance."""

import time
from collections.abc import Callable

from common.config import RunConfig
from common.logs.metrics import Metrics, prefixed
from common.run.seeds import Stream, derive_seed, restore_torch_random_state, torch_random_state

_PILOT_EPISODES = 16


def validate_within(allowance: float, validate: Callable[[int, int], Metrics], config: RunConfig) -> Metrics:
    """Run more and more episodes while they fit the allowance, since a poor policy's can be very long."""
    started, random_state, wanted = time.monotonic(), torch_random_state(), config.eval_episodes
    seed, episodes = derive_seed(Stream.VALIDATION, config.seed), min(wanted, _PILOT_EPISODES)
    while True:
        began = time.monotonic()
        result = validate(episodes, seed) | {"episodes": episodes}
        now = time.monotonic()
        # Under a step budget the cost is in steps too, which keeps such a run repeatable.
        cost = result["steps"] if config.minutes is None else now - began
        allowance -= cost
        growth = min(allowance / max(cost, 1e-9), _PILOT_EPISODES)
        if episodes == wanted or growth < 1.5:
            break
        episodes = min(wanted, int(episodes * growth))
    # How often a run is validated must not change what it learns.
    restore_torch_random_state(random_state)
    return prefixed("validation", result) | {"time/evaluation_s": now - started}
