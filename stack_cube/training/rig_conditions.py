"""What `--rig` adds to training: a motion that is learned on estimates, and perception that learns to make them.

The motion never sees an image. It gets the true state with errors like perception's own, which is far cheaper.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from common.checkpoint import load_checkpoint, load_weights
from common.envs.base import Observation, Step, VecEnv, Wrapper, concatenate, select
from common.run import Run
from stack_cube.assets.arm_model import ArmModel
from stack_cube.assets.chain import Chain
from stack_cube.assets.object_model import ObjectModel
from stack_cube.config import PROJECT, Config
from stack_cube.models.rig.exploring_policy import make_motion_policy
from stack_cube.models.rig.learned_motion import LearnedMotion
from stack_cube.models.rig.motion_policy import MotionPolicy
from stack_cube.models.rig.policy import Actor, RigPolicy
from stack_cube.models.rig.servoing import MEMORY_SIZE, Memory, ToolPositions
from stack_cube.models.rig.supervisor import ACT
from stack_cube.models.rig.triangulation import Estimate, faultless
from stack_cube.models.student import Student
from stack_cube.policy import SHIPPED_FOR_RIG
from stack_cube.sim.desk.frames import relative_to_hand
from stack_cube.task.base import TASKS
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.task.progress_reward import RewardChange
from stack_cube.task.rig import Rig, load_rig
from stack_cube.training.conditions import Estimation
from stack_cube.training.held_actions import HeldActions
from stack_cube.training.perception import PerceptionStage
from stack_cube.vector.rig_vec_env import ATTEMPTS

_ERROR_M, _ERROR_PER_M, _ERROR_RAD, _ERROR_SCALES = 0.0014, 0.03, 0.08, (0.4, 1.5)
_DRIFT = 0.97
"""An estimate's error mostly lasts from step to step, as a camera's own does."""


def new_rig_policy(config: Config, run: Run, arm: ArmModel, chosen: dict[str, ObjectModel]) -> RigPolicy:
    """The policy that a run trains. A run that began before motion was learned stays one for the planner."""
    assert config.real_arm.rig is not None
    rig = Rig.model_validate(run.resumed.policy["rig"]) if run.resumed else load_rig(config.real_arm.rig)
    objects = TASKS[config.task.task](config.task, **chosen).for_rig()
    network = make_motion_policy(config) if not run.resumed or "model" in run.resumed.policy else None
    policy = RigPolicy(rig, arm, objects, config.task.image_size, network, config.task.task)
    if not run.resumed:
        # The shipped detectors know the fingertips and many desks already.
        load_weights(policy.perception, load_checkpoint(SHIPPED_FOR_RIG, PROJECT).policy["rig_policy"])
    return policy


class RigConditions:
    """For the planner's policy only perception is kept, and the `network` just supplies it with scenes."""

    sees_images = False

    def __init__(self, config: Config, run: Run, policy: RigPolicy, envs: VecEnv) -> None:
        self._policy, self._explores, objects = policy, config.explores_on_a_rig, policy.objects
        self.learns_motion = isinstance(policy.motion, LearnedMotion)
        self._network = policy.motion.policy if isinstance(policy.motion, LearnedMotion) else MotionPolicy(config)
        self.network: Student = self._network.to(run.device)
        self.networks: dict[str, nn.Module] = {"rig_policy": policy.perception.to(run.device)}
        self.networks |= {"model": self.network} if self.learns_motion else {}
        self.assets: dict[str, Any] = {"object": vars(objects.object), "target": vars(objects.target)}
        self.assets |= {"rig": policy.rig.model_dump(), "needs_target": objects.needs_target}
        self.estimation: Estimation | None = PerceptionStage(policy.perception, envs, config, run.env_seed)

    def for_expert(self, env: VecEnv) -> VecEnv:
        return OnEstimates(env, self._policy, self._network)

    def for_learning(self, env: VecEnv, is_shaped: bool) -> VecEnv:
        return HeldActions(env if is_shaped else RewardChange(env)) if self._explores else env

    def for_validation(self, rules: EpisodeRules) -> tuple[EpisodeRules, Callable[[Observation], Tensor]]:
        return ATTEMPTS, Actor(copy.deepcopy(self._policy).cpu())


class OnEstimates(Wrapper):
    """A `RigVecEnv` as a `MotionPolicy` meets it on the arm: through the motion's filter, limits and servoing."""

    def __init__(self, env: VecEnv, policy: RigPolicy, network: MotionPolicy) -> None:
        super().__init__(env)
        self._objects, self._chain = policy.objects, Chain(policy.arm)
        self._motion = LearnedMotion(policy.rig, self._chain, self._objects, network)

    def reset(self, seed: int) -> Observation:
        self._generator = torch.Generator().manual_seed(seed)
        self._errors, self._scales = self._normal(self.num_envs, 10), torch.linspace(*_ERROR_SCALES, self.num_envs)
        rows = torch.arange(self.num_envs)
        self._memory, self._arm, obs = self._sense(torch.zeros(self.num_envs, MEMORY_SIZE), self.env.reset(seed), rows)
        return obs

    def step(self, actions: Tensor) -> Step:
        motion, count = self._motion, self.num_envs
        memory = motion.servoing.follow(self._memory, self._arm, motion.move_by(self._memory, self._arm, actions.cpu()))
        parts = memory.command, motion.pending(memory)[:, :5], memory.plans[:, 0, 5:], torch.zeros(count, 1)
        step = self.env.step(torch.cat(parts, 1))
        self._errors = _DRIFT * self._errors + (1 - _DRIFT**2) ** 0.5 * self._normal(count, 10)
        # The episodes that have ended are sensed in the same batch, as further rows.
        packed, ended = memory.pack(), step.done.nonzero()[:, 0]
        packed, rows = torch.cat([packed * ~step.done[:, None], packed[ended]]), torch.cat([torch.arange(count), ended])
        both = concatenate([step.obs, step.final_obs]) if step.final_obs else step.obs
        memory, arm, obs = self._sense(packed, both, rows)
        self._memory, self._arm = (
            Memory(*(part[:count] for part in memory)),
            ToolPositions(*(part[:count] for part in arm)),
        )
        final_obs = select(obs, torch.arange(count, len(rows))) if len(ended) else None
        return step._replace(obs={name: group[:count] for name, group in obs.items()}, final_obs=final_obs)

    def _sense(self, packed: Tensor, obs: Observation, rows: Tensor) -> tuple[Memory, ToolPositions, Observation]:
        motion, servoing = self._motion, self._motion.servoing
        memory = servoing.remember(Memory.unpack(packed), obs["angles"])
        arm, estimate = servoing.locate(memory), self._estimate(obs["scene"], servoing.angles_when_seen(memory), rows)
        # On the arm, the filter has settled by the time that the motion begins.
        memory = memory._replace(yaw=torch.where(obs["first"][:, None], estimate.yaw, memory.yaw))
        memory = servoing.filter(memory, estimate, arm, motion.holds(memory))
        privileged = {name: obs[name] for name in ("state", "truth", "success", "lasts")}
        return memory._replace(phase=torch.full_like(memory.phase, ACT)), arm, motion.sense(memory, arm) | privileged

    def _estimate(self, scenes: Tensor, angles: Tensor, rows: Tensor) -> Estimate:
        truth = relative_to_hand(scenes, self._chain, self._objects)
        errors, scales = self._errors[rows] + 0.5 * self._normal(len(rows), 10), self._scales[rows, None]
        spreads_m = _ERROR_M + _ERROR_PER_M * truth["offsets"].norm(dim=2)
        # Half of each object's error is the other's too.
        shifts = 0.7 * (errors[:, :6].view(-1, 2, 3) + errors[:, None, 6:9]) * (scales * spreads_m)[..., None]
        turn = truth["turn"] + _ERROR_RAD * scales[:, 0] * errors[:, 9]
        places, yaw = faultless(self._chain, self._objects.object.symmetry, truth["offsets"] + shifts, turn, angles)
        return Estimate(places, spreads_m, yaw, torch.ones_like(spreads_m))

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator)
