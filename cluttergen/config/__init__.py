"""The settings and the presets."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from cluttergen.config.dataset import RenderConfig as RenderConfig
from common.cli.settings import Count, NonNegative, Positive, PositiveCount, Settings, Share, flag
from common.config import EvaluationConfig, TrainConfig, Units, WorkerConfig
from common.errors import UserError

PROJECT = "cluttergen"
MAX_OBJECTS = 100
_TASK_FLAGS = ("objects", "units", "num_objects", "arrangement", "table_half_extents", "support", "support_region")

Physics = Literal["prepared", "source"]
RegionChange = Literal["none", "shift", "turn", "shrink", "grow", "all"]


@dataclass(frozen=True)
class TaskConfig(Settings):
    """The objects, what they stand on, and the rules of an attempt."""

    objects: str | None = None
    """A folder of URDFs or meshes, flat or nested. Default: ten built-in household objects."""
    units: Units = "m"
    """The units of OBJ, STL and PLY files. Other formats state their own."""
    up_axis: Literal["z", "y"] | None = None
    """The axis that points up in plain meshes. Default: as a glTF or DAE file has it, and else z."""
    physics: Physics = "prepared"
    """prepared simplifies shapes and fixes placed objects. source uses the files' own shapes, and all objects move."""
    num_objects: Annotated[int, Field(ge=1, le=MAX_OBJECTS)] = 10
    """Objects in a scene, drawn from the pool."""
    random_select_placing: bool = True
    """Place objects in random order, not in the pool's."""
    num_pool_objs: PositiveCount | None = None
    """Use only this many of the pool's objects at a time."""
    random_select_objs_pool: bool = False
    """Choose the --num-pool-objs objects at random, and not in order."""
    num_episode_to_replace_pool: PositiveCount | None = None
    """After this many episodes, an env takes other objects and supports from the pools."""
    table_half_extents: tuple[Positive, Positive, Positive] = (0.3, 0.35, 0.35)
    """Half the box table's size, in metres."""
    support: str | None = None
    """A URDF or mesh in place of the box table, or a folder of them for one in each scene."""
    support_region: Literal["on", "in"] | None = None
    """Place objects on the support, or in it as in a bin or a shelf. Default: as its label.json says, else on."""
    support_joints: tuple[str, ...] = ()
    """NAME=VALUE for each door or drawer of the support to open, in radians or metres. Default: at its lower limit."""
    fixed_scene_only: bool = True
    """Turn this off to let objects whose label.json has a queried_region serve as supports too."""
    num_pool_scenes: PositiveCount | None = None
    """Use only this many of the supports at a time."""
    random_select_scene_pool: bool = False
    """Choose the --num-pool-scenes supports at random, and not in order."""
    region_half_extents: tuple[Positive, Positive] | None = None
    """Half the size of the region that objects go in. Default: the whole support."""
    region_half_height: Positive | None = None
    """Half the region's height. Default: enough to put the object on the tallest placed one."""
    fixed_qr_region: bool = False
    """Fix the region's half height at 0.3 m."""
    region_position: tuple[float, float] = (0.0, 0.0)
    """The region's centre, relative to the support's centre."""
    region_yaw: float = 0.0
    """The region's yaw, in radians."""
    region_change: RegionChange = "none"
    """In each scene shift the region (±0.15 m), turn it or resize it (0.1 m a side), on a 1.4 m square table."""
    keep_inside: bool = False
    """Let no object overhang its support. One that would is slid inwards before it is released."""
    max_trials: PositiveCount = 5
    """An episode ends after this many failed attempts to place one object."""
    max_traj_history_len: PositiveCount = 240
    """The most physics steps that one attempt can take."""
    max_stable_steps: Count = 40
    """An object must start to settle within this many physics steps of its release."""
    min_continue_stable_steps: PositiveCount = 20
    """An attempt succeeds once the object has been settled for this many steps in a row."""
    vel_threshold: tuple[Positive, Positive] = (0.005, math.pi / 360)
    """A settled object is below this speed on every axis, in m/s and rad/s."""
    acc_threshold: tuple[Positive, Positive] = (1.0, math.pi)
    """A settled object is below this acceleration on every axis, in m/s² and rad/s²."""
    rendering: bool = False
    """Show the attempts in PyBullet's window, from one process."""
    realtime: bool = False
    """With --rendering, slow the simulation down to real time."""
    strict: bool = False
    """Stop at an object or support that cannot be used, instead of naming it and leaving it out."""
    arrangement: str = "spread"
    """spread (apart), tight (touching), pile (also on and in each other), heap (poured), or your MODULE:NAME."""

    def check(self) -> None:
        if self.max_traj_history_len < self.min_continue_stable_steps:
            raise UserError("no attempt could succeed; raise --max-traj-history-len to --min-continue-stable-steps")


@dataclass(frozen=True)
class EnvConfig(Settings):
    """The observation and the reward."""

    observation: Literal["compact", "full"] = "compact"
    """compact has small point clouds and a map of free space, for our policy. full is the paper's, for its networks."""
    grid_cells: Annotated[int, Field(ge=2, le=64)] = 12
    """For the compact observation, the cells on each side of the grid from which the policy picks a place."""
    max_num_obj_points: Annotated[int, Field(ge=4, le=1024)] = 32
    """Points of each placed object in the scene's cloud. The object in hand has twice as many."""
    max_num_qr_scene_points: Annotated[int, Field(ge=4, le=100_000)] = 96
    """Points of the support in the scene's cloud."""
    max_num_scene_points: Annotated[int, Field(ge=16)] = 20_480
    """The scene's point cloud is subsampled to at most this many points."""
    sequence_len: Annotated[int, Field(ge=1, le=100)] = 5
    """Past attempts that the policy sees."""
    track_steps: PositiveCount | None = None
    """For the full observation, show only this many steps of each attempt, and end a failed attempt at its deadline."""
    short_memory: bool = False
    """An ablation in which the policy sees only its latest attempt."""
    open_loop: bool = False
    """An ablation in which the policy sees no past attempts, and motion costs nothing."""
    reward_pobj: NonNegative = 100.0
    """Reward for a placed object."""
    last_object_bonus: bool = True
    """Multiply the reward for a scene's last object by the number of objects."""
    vel_reward_scale: NonNegative = 0.005
    """Weight of the motion cost, which is the sum of the absolute velocities over an attempt."""
    failure_cost: NonNegative = 0.0
    """Cost of a failed attempt."""
    quiet: bool = True
    """Turn this off to print a line for each attempt."""

    @property
    def remembered_attempts(self) -> int:
        return 0 if self.open_loop else 1 if self.short_memory else self.sequence_len


@dataclass(frozen=True)
class NetworkConfig(Settings):
    """The network."""

    distribution: Literal["beta", "normal"] = "beta"
    """Actions are drawn from a Beta, or from a truncated Normal."""
    hidden_size: Annotated[int, Field(ge=8)] = 64
    """Width of the actor's and the critic's layers."""
    use_relu: bool = True
    """Use ReLU in the actor and the critic. Otherwise they use tanh."""
    channels: Annotated[int, Field(ge=8)] = 32
    """For the compact observation, the features of each cell."""
    drop_range_m: NonNegative = 0.0001
    """For the compact observation, how far above or below its resting height an object can be released."""
    use_pc_extractor: bool = True
    """Give the policy the PointNet's features of the point clouds."""
    normalize_inputs: bool = False
    """For the full observation, standardise the inputs, and give each kind of input the same total weight."""
    pretraining_steps: Count = 300
    """For the full observation, the gradient steps of the PointNet's pre-training, after which it is frozen."""
    project_features: bool = False
    """For the full observation, reduce the PointNet's features to a free spot and the object's principal components."""
    pc_batchsize: PositiveCount = 20
    """For the full observation, the PointNet's batch size."""
    use_traj_encoder: bool = False
    """For the full observation, encode each attempt's trajectory with an MLP."""
    use_tf_traj_encoder: bool = False
    """For the full observation, encode each attempt's trajectory with a Transformer."""
    use_seq_obs_encoder: bool = False
    """For the full observation, encode the history of attempts with an MLP."""
    use_tf_seq_obs_encoder: bool = False
    """For the full observation, encode the history of attempts with a Transformer."""
    random_policy: bool = False
    """Act uniformly at random, as a baseline."""


@dataclass(frozen=True)
class CurriculumConfig(Settings):
    """The curriculum, and other aids to training."""

    use_curriculum: bool = True
    """Start training with few objects, and add more in stages."""
    min_num_placing_objs: PositiveCount = 2
    """Objects in the first stage."""
    train_step: PositiveCount = 2
    """Objects that each stage adds."""
    promotion_success: Share = 0.4
    """A stage ends when the success rate of its latest episodes reaches this."""
    reward_episodes: PositiveCount = 100
    """How many of the latest episodes --promotion-success looks at."""
    rollout_episodes: Count = 0
    """Lengthen a stage's rollouts to hold this many of its longest episodes."""
    variety: Annotated[int, Field(ge=0, le=10_000)] = 0
    """Train on this many generated objects, with varied tables, bins and regions. Validation uses your own task."""
    hint_weight: NonNegative = 0.0
    """With --project-features, the initial weight of a loss that imitates setting each object down on a free spot."""
    hint_share: Positive = 0.7
    """The share of the run over which the hint at the release height narrows and fades."""
    hasty_physics: bool = False
    """With --track-steps, speed up training: simulate only nearby objects, and fail an overlapping release at once."""
    deterministic: bool = False
    """Validate with the policy's most likely actions."""


@dataclass(frozen=True)
class Config(TrainConfig):
    main_flags = (*_TASK_FLAGS, "minutes", "total_timesteps", "run_dir", "seed")

    task: TaskConfig = field(default_factory=TaskConfig)
    env: EnvConfig = field(default_factory=EnvConfig)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    curriculum: CurriculumConfig = field(default_factory=CurriculumConfig)
    workers: WorkerConfig = field(default_factory=WorkerConfig)

    def check(self) -> None:
        super().check()
        encoders = [name for name, value in self.network.flat().items() if name.endswith("_encoder") and value]
        parts = encoders + ["project_features"] * self.network.project_features
        if parts and self.env.observation == "compact":
            raise UserError(f"{flag(parts[0])} is a part of the paper's networks; add --preset paper")
        if self.network.project_features and not (self.network.use_pc_extractor and self.network.normalize_inputs):
            raise UserError("--project-features needs the PointNet; add --use-pc-extractor and --normalize-inputs")
        has_short_tracks = self.env.observation == "full" and self.env.track_steps is not None
        if self.curriculum.hasty_physics and not (has_short_tracks and self.task.physics == "source"):
            raise UserError("--hasty-physics cuts source physics' tracks short; add --preset paper --track-steps 4")
        if self.curriculum.hint_weight and not self.network.project_features:
            raise UserError("--hint-weight draws the policy to the projection's free spot; add --project-features")


@dataclass(frozen=True)
class BaselineConfig(Settings):
    """The policy that places the objects."""

    policy: Literal["learned", "untrained", "random", "rrs", "free_spot"] = "learned"
    """The trained policy, or a baseline: an untrained network, random actions, rejection sampling or a free spot."""


@dataclass(frozen=True)
class EvaluateConfig(Settings):
    main_flags = ("checkpoint", "episodes", "policy", *_TASK_FLAGS, "out", "json")

    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    baseline: BaselineConfig = field(default_factory=BaselineConfig)
    task: TaskConfig = field(default_factory=TaskConfig)
    workers: WorkerConfig = field(default_factory=WorkerConfig)


@dataclass(frozen=True)
class JobConfig(Settings):
    """The scenes to write."""

    count: PositiveCount = 100
    """How many scenes to write."""
    out: str = "scenes"
    """The folder to write the scenes into."""
    formats: tuple[Literal["json", "glb", "ply", "mjcf", "usd"], ...] = ("json",)
    """The formats in which to export each scene. JSON is always written."""
    require: tuple[str, ...] = ()
    """Objects that every scene has, each as NAME or NAME:COUNT. A name is an object's, or a folder's for any in it."""
    min_num_objects: PositiveCount | None = None
    """Vary the number of objects, from this up to --num-objects. `--num-objects 8 14` sets both."""
    distractors: Count = 0
    """Add this many unlabelled objects to each scene, on top of --num-objects."""
    distractor_objects: str | None = None
    """A folder of objects to use as distractors. Default: 24 built-in shapes, scaled to the size of your objects."""
    checkpoint: str | None = None
    """A checkpoint file, or a run folder, whose best checkpoint is used. Default: the shipped policy."""
    seed: Count = 0
    """The same seed gives the same scenes."""
    ray_address: str | None = None
    """Generate the scenes on this Ray cluster: auto, or HOST:PORT."""

    def check(self) -> None:
        if self.distractor_objects is not None and not self.distractors:
            raise UserError("--distractor-objects needs a number; add --distractors N for so many in each scene")


@dataclass(frozen=True)
class GenerateConfig(Settings):
    main_flags = (*_TASK_FLAGS, "count", "out", "formats", "distractors", "seed")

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
    gamma=0.9,
    gae_lambda=0.6,
    reward_scale=0.001,
    failure_cost=100.0,
    update_epochs=2,
    minibatch_size=128,
    ent_coef=0.04,
    learning_rate=1.5e-3,
    anneal_lr=True,
    use_bf16=True,
)

PAPER = Config().replace(
    exp_name="ClutterGen-Union",
    save_dir="train_res",
    seed=123456,
    total_timesteps=1_000_000_000,
    eval_freq=100,
    running_stat_len=10_000,
    physics="source",
    num_pool_objs=10,
    num_pool_scenes=1,
    observation="full",
    max_num_obj_points=1024,
    max_num_qr_scene_points=10_240,
    hidden_size=256,
    normalize_inputs=True,
    reward_scale=0.01,
    use_curriculum=False,
    reward_episodes=10_000,
    rollout_episodes=4,
    num_envs=16,
    num_steps=80,
    minibatch_size=1000,
    update_epochs=10,
    clip_vloss=True,
    clip_separately=True,
    learning_rate=1e-4,
    anneal_lr=True,
)

PRESETS = {"fast": FAST, "paper": PAPER}


def split_object_range(least_and_most: Any) -> dict[str, Any]:
    """The settings that a `num_objects` of two numbers stands for, or none."""
    if not isinstance(least_and_most, list | tuple) or len(least_and_most) != 2:
        return {}
    return dict(zip(("min_num_objects", "num_objects"), least_and_most, strict=True))
