"""The explorer's reward, which is the rise of a level that depends on the discriminator's belief."""

import numpy as np

from tactile_explorer.config import RewardConfig
from tactile_explorer.task.belief import Belief


def reward_level(
    config: RewardConfig, belief: Belief, objects: np.ndarray, threshold: float, before: np.ndarray
) -> np.ndarray:
    """The level [N] that each episode has reached, given its level `before` this step."""
    if config.reward_type == "true_class":
        return belief.probabilities[np.arange(len(objects)), objects]
    if config.reward_type == "true_log_odds":
        # Softened, so that it neither punishes a surprise without limit nor pays for passing the threshold by far.
        true = belief.probabilities[np.arange(len(objects)), objects].clip(max=threshold)
        return np.log((true + 0.1) / (1.001 - true))
    chance = 1 / belief.probabilities.shape[1]
    share = ((belief.confidence - chance) / max(threshold - chance, 1e-9)).clip(0, 1)
    if config.reward_type == "sparse":
        level = (belief.confidence >= threshold).astype(np.float32)
    elif config.reward_type == "dense_exp" and config.exp_knob is not None:
        # exp(knob · p) scaled to run from 0 to 1, in a form that cannot overflow.
        span = config.exp_knob * max(threshold - chance, 1e-9)
        level = (np.exp(span * (share - 1)) - np.exp(-span)) / -np.expm1(-span)
    else:
        level = share
    if config.use_correctness:
        level = level * (belief.prediction == objects)
    # The paper rewards only a rise above the episode's highest level so far.
    return np.maximum(before, level)
