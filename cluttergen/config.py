"""The settings and the presets."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

from common.config import EvaluationConfig, TrainConfig, Units, WorkerConfig
from common.errors import UserError
from common.settings import Bounds, Count, NonNegative, Positive, PositiveCount, Settings, Share

PROJECT = "cluttergen"

Physics = Literal["prepared", "source"]


@dataclass(frozen=True)
class TaskConfig(Settings):
    """The objects, the table and the rules of an attempt."""

    objects: str | None = None
    """A folder of URDFs or meshes, or of name/index/mobility.urdf. Default: ten built-in household objects."""
    units: Units = "m"
    """The units of plain meshes. A URDF is in metres."""
    up_axis: Literal["z", "y"] = "z"
    """The axis that points up in plain meshes."""
    physics: Physics = "prepared"
    """Simplified shapes with placed objects fixed, or the source's own shapes with all objects free."""
    num_objects: Annotated[int, Bounds(1, 100)] = 10
    """Objects in a scene, drawn from the pool."""
    random_select_placing: bool = True
    """Place objects in random order, not in the pool's."""
    table_half_extents: tuple[Positive, Positive, Positive] = (0.3, 0.35, 0.35)
    """Half the table's size, in metres."""
    region_half_extents: tuple[Positive, Positive] | None = None
    """Half the size of the region that objects go in. Default: the whole table."""
    region_position: tuple[float, float] = (0.0, 0.0)
    """The region's centre on the table."""
    region_yaw: float = 0.0
    """The region's yaw, in radians."""
    fixed_qr_region: bool = False
    """Make the region 0.6 m high, instead of fitting its height to the objects."""
    max_trials: PositiveCount = 5
    """Failures on one object that end the episode."""
    max_traj_history_len: PositiveCount = 240
    """Most physics steps of an attempt."""
    max_stable_steps: Count = 40
    """The calm steps must begin within this many."""
    min_continue_stable_steps: PositiveCount = 20
    """Calm steps in a row that make an attempt succeed."""
    vel_threshold: tuple[Positive, Positive] = (0.005, math.pi / 360)
    """Calm is below this speed on every axis, in m/s and rad/s."""
    acc_threshold: tuple[Positive, Positive] = (1.0, math.pi)
    """Calm is below this acceleration on every axis, in m/s² and rad/s²."""
    rendering: bool = False
    """Show the attempts in PyBullet's window, from one process."""
    realtime: bool = False
    """Slow that window down to real time."""

    def check(self) -> None:
        if self.max_traj_history_len < self.min_continue_stable_steps:
            raise UserError("no attempt could succeed; raise --max-traj-history-len to --min-continue-stable-steps")
        if any(abs(offset) > half for offset, half in zip(self.region_position, self.table_half_extents, strict=False)):
            raise UserError("the region's centre is off the table; change --region-position or --table-half-extents")


@dataclass(frozen=True)
class EnvConfig(Settings):
    """What the policy sees and earns."""

    max_num_obj_points: Annotated[int, Bounds(4, 1024)] = 32
    """Points of each placed object in the scene's cloud. The object in hand has twice as many."""
    reward_pobj: NonNegative = 100.0
    """Reward for a placed object. The last earns this once for each object."""
    vel_reward_scale: NonNegative = 0.005
    """Cost of the absolute velocity components, summed over an attempt."""
    failure_cost: NonNegative = 0.0
    """Cost of a failed attempt."""


@dataclass(frozen=True)
class NetworkConfig(Settings):
    """The network."""

    grid_cells: Annotated[int, Bounds(2, 64)] = 12
    """Cells on each side of the grid from which the policy picks one."""
    channels: Annotated[int, Bounds(8)] = 32
    """Features of each cell."""
    distribution: Literal["beta", "normal"] = "beta"
    """The distribution within the cell: a Beta, or a truncated Normal."""


@dataclass(frozen=True)
class CurriculumConfig(Settings):
    """From few objects to --num-objects."""

    use_curriculum: bool = True
    """Begin with few objects."""
    min_num_placing_objs: PositiveCount = 2
    """Objects in the first stage."""
    train_step: PositiveCount = 2
    """Objects that each stage adds."""
    promotion_success: Share = 0.4
    """A stage ends when its running success reaches this."""
    reward_episodes: PositiveCount = 100
    """Episodes in that running success."""
    rollout_episodes: Count = 0
    """Lengthen a stage's rollouts to hold this many of its longest episodes."""


@dataclass(frozen=True)
class Config(TrainConfig):
    task: TaskConfig = field(default_factory=TaskConfig)
    env: EnvConfig = field(default_factory=EnvConfig)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    curriculum: CurriculumConfig = field(default_factory=CurriculumConfig)
    workers: WorkerConfig = field(default_factory=WorkerConfig)


@dataclass(frozen=True)
class BaselineConfig(Settings):
    """Who places the objects."""

    policy: Literal["learned", "random", "rrs", "free_spot"] = "learned"
    """The checkpoint's policy, uniform actions, rejection sampling, or a spot that is clear of the others."""


@dataclass(frozen=True)
class EvaluateConfig(Settings):
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    baseline: BaselineConfig = field(default_factory=BaselineConfig)
    task: TaskConfig = field(default_factory=TaskConfig)
    workers: WorkerConfig = field(default_factory=WorkerConfig)


@dataclass(frozen=True)
class JobConfig(Settings):
    """The scenes to write."""

    count: PositiveCount = 100
    """Scenes in all."""
    out: str = "scenes"
    """The folder for them."""
    formats: tuple[Literal["json", "glb", "ply", "mjcf"], ...] = ("json",)
    """JSON is always written."""
    checkpoint: str | None = None
    """The policy: a checkpoint file, or a run folder for its best."""
    seed: Count = 0
    """The same seed gives the same scenes."""


@dataclass(frozen=True)
class GenerateConfig(Settings):
    job: JobConfig = field(default_factory=JobConfig)
    baseline: BaselineConfig = field(default_factory=BaselineConfig)
    task: TaskConfig = field(default_factory=TaskConfig)
    workers: WorkerConfig = field(default_factory=WorkerConfig)


FAST = Config().replace(
    total_timesteps=300_000,
    eval_episodes=100,
    eval_share=0.34,
    running_stat_len=300,
    num_envs=64,
    num_steps=16,
    gamma=0.5,
    gae_lambda=0.5,
    reward_scale=0.003,
    failure_cost=100.0,
    update_epochs=2,
    minibatch_size=128,
    ent_coef=0.01,
    learning_rate=1.5e-3,
    anneal_lr=True,
    use_bf16=True,
)

PRESETS = {"fast": FAST}
