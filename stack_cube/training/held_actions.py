"""Actions that last for several steps, for a policy that must find out by itself what a real arm can do."""

from torch import Tensor

from common.envs.base import Step, Wrapper, select

HELD_STEPS = 3
"""About a command's delay. Random actions then add up to real moves, and each one's effect is soon seen."""


class HeldActions(Wrapper):
    """A step's reward is the sum over the held steps. An episode that ends early begins the next with its action."""

    def step(self, actions: Tensor) -> Step:
        whole = self.env.step(actions)
        final = _by_row(whole)
        for _ in range(HELD_STEPS - 1):
            step, running = self.env.step(actions), ~whole.done
            reached = _by_row(step)
            final = {name: group.index_put((running,), reached[name][running]) for name, group in final.items()}
            info = {name: values.where(running, whole.info[name]) for name, values in step.info.items()}
            ends = whole.terminated | running & step.terminated, whole.truncated | running & step.truncated
            whole = Step(step.obs, whole.reward + running * step.reward, *ends, None, info)
        return whole._replace(final_obs=select(final, whole.done) if whole.done.any() else None)


def _by_row(step: Step) -> dict[str, Tensor]:
    """What each env's step led to, before any reset."""
    if step.final_obs is None:
        return step.obs
    return {name: group.index_put((step.done,), step.final_obs[name]) for name, group in step.obs.items()}
