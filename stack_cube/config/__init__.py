"""The settings and the presets."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from common.cli.settings import Count, NonNegative, Positive, PositiveCount, Settings, Share
from common.config import EvaluationConfig, TrainConfig, WorkerConfig
from common.errors import UserError

PROJECT = "stack_cube"
ENV_ID = "StackCubeSO101-v0"
EPISODE_STEPS = 200
TASK_IDS = {"stack": ENV_ID, "lift": "LiftCubeSO101-v0", "place": "PlaceCubeSO101-v0"}

ControlMode = Literal["top_down", "pd_ee_delta_pose", "pd_joint_delta_pos"]
RewardName = Literal["staged", "original"]
RenderMode = Literal["sensors", "rgb_array", "all"]


@dataclass(frozen=True)
class TaskConfig(Settings):
    """The task, the robot, its cameras and its reward."""

    task: str = "stack"
    """What the arm does: stack, lift or place; or MODULE:NAME for a task that your module registers."""
    object: str | None = None
    """What the arm moves: a mesh or URDF file, or a cube's colour, such as blue or '#e0c020'. Default: a red cube."""
    target: str | None = None
    """Where the object goes, given in the same way. Default: a green cube, or for --task place a green bin."""
    env_id: str = ENV_ID
    """MODULE:ID for a subclass of the env that your module registers."""
    robot_urdf: str | None = None
    """The official SO-101 URDF, or a variant of it. Default: our simple model of the arm."""
    control_mode: ControlMode = "top_down"
    """The action space: move the gripper while it points down, move and turn it freely, or move the joints."""
    image_size: Annotated[int, Field(ge=36, le=512)] = 64
    """Side of both cameras' images, in pixels."""
    reward: RewardName = "staged"
    """For stacking: our reward, which also rewards letting go, or the original's."""
    randomize: bool = False
    """Vary the lighting, the table's colour, the cameras' poses and the objects' size, mass and friction; add noise."""

    @property
    def chosen_id(self) -> str:
        return TASK_IDS.get(self.task, ENV_ID) if self.env_id == ENV_ID else self.env_id

    def env_kwargs(self) -> dict[str, Any]:
        """The env's arguments. A default task or object is left out, since an id may be registered with another."""
        left_out = ("env_id", self.env_id), ("task", "stack"), ("object", None), ("target", None)
        return dict(item for item in self.flat().items() if item not in left_out)


@dataclass(frozen=True)
class SimulationConfig(Settings):
    """What training simulates, and where."""

    gpu_sim: bool = False
    """Use ManiSkill's GPU backend, if there is a GPU."""
    partial_reset: bool = True
    """End a training episode at its first success."""
    reconfiguration_freq: Count | None = None
    """Training episodes after which ManiSkill builds a scene anew. Default: never."""


@dataclass(frozen=True)
class ValidationConfig(Settings):
    """Validation during training, and videos."""

    num_eval_envs: PositiveCount | None = None
    """Envs for validation. Default: 8."""
    num_eval_steps: PositiveCount = EPISODE_STEPS
    """Truncate validation episodes after this many steps."""
    eval_partial_reset: bool = True
    """End a validation episode at its first success."""
    eval_reconfiguration_freq: Count | None = 0
    """Validation episodes after which ManiSkill builds a scene anew; 0 for never."""
    capture_video: bool = False
    """Record the first env of each validation, into the run's videos/."""
    save_train_video_freq: PositiveCount | None = None
    """Iterations between videos of the first training env. Default: no videos."""
    render_mode: RenderMode = "sensors"
    """Record the two cameras, a wide view, or all three."""
    evaluate: bool = False
    """Train nothing, and evaluate --checkpoint on --eval-episodes episodes."""


@dataclass(frozen=True)
class NetworkConfig(Settings):
    """The network."""

    architecture: Literal["small", "nature"] = "small"
    """small has small encoders and a critic on the true state. nature has the original's shared NatureCNNs."""
    include_state: bool = True
    """The policy reads the arm's own state beside the images."""
    obs_mode: Literal["rgb", "rgb+state"] = "rgb"
    """With rgb+state the policy also reads the objects' true poses, which a real arm cannot know."""
    initial_log_std: Annotated[float, Field(ge=-5, le=2)] = -1.6
    """The initial log standard deviation of the actions, before the tanh."""
    offset_loss: NonNegative = 0.5
    """Weight of the loss for predicting, from the images, where the objects are."""
    act_on_estimate: bool = False
    """With --teacher none, the actor reads positions that a supervised network estimates. PPO trains no encoder."""


@dataclass(frozen=True)
class WarmStartConfig(Settings):
    """The stages before PPO, and the training episodes."""

    teacher: Literal["scripted", "ppo", "none"] = "scripted"
    """What to imitate before PPO: a scripted expert, a policy that PPO trains on the true state, or nothing."""
    teacher_share: Share = 0.6
    """With --teacher ppo, the share of the budget for training that teacher."""
    teacher_lr: Positive = 7e-4
    """With --teacher ppo, the teacher's learning rate."""
    teacher_num_steps: Annotated[int, Field(ge=2)] = 64
    """With --teacher ppo, the steps of each environment in the teacher's rollouts."""
    imitation_share: Share = 0.85
    """The share of the remaining budget for imitation. PPO gets the rest."""
    imitation_lr: Positive = 2e-3
    """Learning rate of imitation, which falls to 0 over the stage."""
    imitation_batch_size: Annotated[int, Field(ge=2)] = 128
    """Frames in each minibatch of imitation."""
    imitation_reuse: Positive = 8.0
    """How many times imitation learns from each frame, on average."""
    replay_size: PositiveCount = 40_000
    """Frames in imitation's replay buffer."""
    imitation_loss: NonNegative = 1.0
    """Weight of the imitation loss during PPO, which keeps PPO's noisy gradients from undoing imitation."""
    train_ep_len: PositiveCount = 100
    """Truncate training episodes after this many steps."""
    near_goal_share: Annotated[float, Field(ge=0, le=0.9)] = 0.0
    """Share of training episodes that start from a constructed state nearer the goal. It needs CPU simulation."""
    progress_reward: bool = False
    """Add a shaping reward for each step's progress. The teacher of --teacher ppo always has it."""


@dataclass(frozen=True)
class RealArmConfig(Settings):
    """Training for a real arm."""

    rig: str | None = None
    """A rig file that describes the arm's cameras, cubes, delays and joint offsets, or `standard`."""
    perception_lr: Positive = 3e-3
    """The peak learning rate of perception, the network that finds the objects in the images."""
    perception_batch_size: Annotated[int, Field(ge=2)] = 32
    """Pairs of images in each of perception's minibatches."""
    perception_frames: Annotated[float, Field(gt=0, le=10)] = 0.5
    """Pairs of images that are rendered to train perception, for each env step."""


@dataclass(frozen=True)
class Config(TrainConfig):
    task: TaskConfig = field(default_factory=TaskConfig)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    warm_start: WarmStartConfig = field(default_factory=WarmStartConfig)
    simulation: SimulationConfig = field(default_factory=SimulationConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    real_arm: RealArmConfig = field(default_factory=RealArmConfig)
    workers: WorkerConfig = field(default_factory=WorkerConfig)

    @property
    def explores_on_a_rig(self) -> bool:
        """Whether a real arm's motion is learned from the reward alone."""
        return self.real_arm.rig is not None and self.warm_start.teacher != "scripted"

    def check(self) -> None:
        super().check()
        if self.real_arm.rig is not None:
            conflicts = {
                "--env-id; write a Task for --task instead": self.task.env_id != ENV_ID,
                "--control-mode; a real arm is moved in top_down, so drop it": self.task.control_mode != "top_down",
                "--gpu-sim or --preset paper; its servos are simulated on the CPU": self.simulation.gpu_sim,
                "--act-on-estimate, since it always does; drop that": self.network.act_on_estimate,
            }
            if conflict := next((text for text, applies in conflicts.items() if applies), None):
                raise UserError(f"--rig does not go with {conflict}")
        if self.network.act_on_estimate and (self.warm_start.teacher != "none" or self.network.architecture != "small"):
            raise UserError("--act-on-estimate needs --teacher none and --architecture small; add those, or drop it")


@dataclass(frozen=True)
class InspectionConfig(Settings):
    """Ways to see what the policy does."""

    render_mode: RenderMode = "all"
    """Record the two cameras, a wide view, or all three."""
    videos: Annotated[int, Field(ge=0)] = 3
    """How many episodes to save in --out, as videos and as ManiSkill trajectories."""
    blank_images: bool = False
    """Show the policy black images, to check that it relies on them."""
    rig: str | None = None
    """A rig file, or `standard`. Default: the checkpoint's. With no --checkpoint, it picks the shipped rig policy."""


@dataclass(frozen=True)
class EvaluateConfig(Settings):
    evaluation: EvaluationConfig = field(default_factory=lambda: EvaluationConfig(deterministic=True))
    task: TaskConfig = field(default_factory=TaskConfig)
    inspection: InspectionConfig = field(default_factory=InspectionConfig)
    workers: WorkerConfig = field(default_factory=WorkerConfig)


FAST = Config().replace(
    total_timesteps=150_000,
    eval_episodes=48,
    eval_share=0.43,
    log_interval=2,
    num_envs=16,
    num_steps=32,
    gamma=0.92,
    gae_lambda=0.9,
    update_epochs=2,
    num_minibatches=2,
    ent_coef=0.0,
    learning_rate=3e-5,
    anneal_lr=True,
    kl_guard="stop_minibatch",
    target_kl=0.05,
    clip_separately=True,
    use_bf16=True,
)

PAPER = Config().replace(
    exp_name="StackCubeCamCkpt",
    wandb_project_name="ManiSkill",
    wandb_group="PPO",
    capture_video=True,
    num_eval_envs=4,
    eval_partial_reset=False,
    total_timesteps=60_000_000,
    eval_freq=10,
    eval_at_start=True,
    eval_episodes=16,
    control_mode="pd_ee_delta_pose",
    image_size=128,
    reward="original",
    gpu_sim=True,
    architecture="nature",
    initial_log_std=-0.5,
    offset_loss=0.0,
    teacher="none",
    train_ep_len=200,
    num_envs=400,
    num_steps=80,
    gamma=0.95,
    gae_lambda=0.9,
    bootstrap_terminal=True,
    update_epochs=5,
    num_minibatches=32,
    buffer_on_cpu=True,
    kl_guard="stop_minibatch",
    target_kl=0.1,
)

PRESETS = {"fast": FAST, "paper": PAPER}

_CPU_MINIBATCH = 256
"""The activations of many more images fit neither a CPU's caches nor the heap, so each image costs more."""


def adapt_defaults(config: Config) -> dict[str, Any]:
    """The defaults that go with the teacher, the budget and the rollout."""
    defaults, minibatches = _for_the_teacher(config), config.ppo.batch_size // _CPU_MINIBATCH
    on_a_cpu = not (config.simulation.gpu_sim or config.network.architecture == "nature" or config.real_arm.rig)
    if on_a_cpu and minibatches > defaults.get("num_minibatches", config.ppo.num_minibatches):
        return defaults | {"num_minibatches": minibatches}
    return defaults


def _for_the_teacher(config: Config) -> dict[str, Any]:
    teacher, minutes = config.warm_start.teacher, config.run.minutes
    if config.real_arm.rig is not None:
        return _for_a_rig(config)
    if teacher == "ppo":
        # The state teacher renders nothing, so use more envs, and give it a larger share of steps than of minutes.
        in_steps = {"total_timesteps": 1_000_000, "teacher_share": 0.85} if minutes is None else {}
        return {"num_envs": 32, "num_steps": 16} | in_steps
    if config.network.architecture == "nature":
        return {}
    if teacher == "none":
        return _without_a_teacher(config)
    if config.run.total_timesteps >= 120_000 if minutes is None else minutes >= 10:
        # Such a budget leaves PPO the time to become quicker than the expert. At three times this rate it gains more,
        # but forgets how to choose a grasp when the cubes lie close together.
        larger_updates = {"learning_rate": 5e-5, "initial_log_std": -1.2, "gae_lambda": 0.8, "num_minibatches": 4}
        return larger_updates | {"imitation_share": 0.65, "eval_episodes": 150, "eval_share": 0.6}
    return {}


def _for_a_rig(config: Config) -> dict[str, Any]:
    """The motion's network is small and sees no images. Commands are late, so rewards must reach further back."""
    defaults: dict[str, Any] = {"image_size": 96, "total_timesteps": 500_000, "train_ep_len": EPISODE_STEPS}
    # The learning rates fall to nothing, so the last policy is the best, and one validation is enough.
    defaults |= {"eval_share": 1.0, "eval_episodes": 16, "num_eval_envs": 2, "use_bf16": False}
    defaults |= {"num_envs": 48, "num_steps": 64, "minibatch_size": 512, "update_epochs": 4}
    defaults |= {"gamma": 0.96, "gae_lambda": 0.9, "optimizer": "soap"}
    if config.warm_start.teacher != "scripted":
        defaults |= {"learning_rate": 1e-3, "adaptive_lr": True, "target_kl": 0.04, "kl_guard": "off"}
        defaults |= {"final_lr_share": 0.2, "gamma": 0.9, "gae_lambda": 0.75, "reward_scale": 0.1, "train_ep_len": 120}
        defaults |= {"num_steps": 32, "minibatch_size": 384, "near_goal_share": 0.6}
        return defaults | {"initial_log_std": -0.3, "ent_coef": 0.0, "perception_frames": 0.05}
    defaults |= {"imitation_share": 0.5, "imitation_batch_size": 512, "imitation_reuse": 16.0, "replay_size": 200_000}
    return defaults | {"learning_rate": 1.5e-4, "initial_log_std": -1.2, "imitation_loss": 0.1}


def _without_a_teacher(config: Config) -> dict[str, Any]:
    defaults = {"near_goal_share": 0.0 if config.simulation.gpu_sim else 0.7, "progress_reward": True}
    defaults |= {"train_ep_len": 64, "total_timesteps": 1_000_000}
    # A budget that holds one of the preset's own rollouts must not be refused for these larger ones.
    has_room = config.run.total_timesteps >= max(config.ppo.num_envs, 32) * max(config.ppo.num_steps, 64)
    defaults |= {"num_envs": 32, "num_steps": 64} if has_room else {}
    defaults |= {"eval_episodes": 100, "eval_share": 0.25, "num_minibatches": 4, "gae_lambda": 0.75}
    defaults |= {"learning_rate": 6e-4, "final_lr_share": 0.05, "initial_log_std": -0.4}
    # A checkpoint's network has a shape already.
    defaults |= {"image_size": 48} if config.run.checkpoint is None else {}
    if config.network.act_on_estimate:
        return defaults | {"imitation_reuse": 3.0, "imitation_lr": 1.5e-3, "update_epochs": 6}
    adaptive = {"optimizer": "soap", "adaptive_lr": True, "kl_guard": "off"}
    return {**defaults, **adaptive, "update_epochs": 3, "offset_loss": 2.0}
