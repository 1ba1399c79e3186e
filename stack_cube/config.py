"""The settings and the presets."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from common.config import EvaluationConfig, TrainConfig, WorkerConfig
from common.settings import Bounds, NonNegative, Positive, PositiveCount, Settings, Share

PROJECT = "stack_cube"

ControlMode = Literal["top_down", "pd_ee_delta_pose", "pd_joint_delta_pos"]
RewardName = Literal["staged", "original"]


@dataclass(frozen=True)
class TaskConfig(Settings):
    """The robot, its cameras and its reward."""

    robot_urdf: str | None = None
    """The official SO-101 URDF, or a variant of it. Default: our simple model of the arm."""
    control_mode: ControlMode = "top_down"
    """Move the tool while it points down, move and turn it freely, or move the joints."""
    image_size: Annotated[int, Bounds(36, 512)] = 64
    """Side of both cameras' pictures, in pixels."""
    reward: RewardName = "staged"
    """Our reward, which pays for letting go, or the original's."""


@dataclass(frozen=True)
class NetworkConfig(Settings):
    """The network."""

    initial_log_std: Annotated[float, Bounds(-5, 2)] = -1.6
    """Log of the exploration noise, before the tanh."""
    offset_loss: NonNegative = 0.5
    """Weight of the loss for predicting, from the pictures, where the cubes are."""


@dataclass(frozen=True)
class WarmStartConfig(Settings):
    """The stage before PPO."""

    teacher: Literal["scripted", "none"] = "scripted"
    """Imitate a scripted expert on the policy's own states (DAgger) first, or use PPO from the start."""
    imitation_share: Share = 0.85
    """Share of the budget for imitation."""
    imitation_lr: Positive = 2e-3
    """Learning rate of imitation, which falls to 0 over the stage."""
    imitation_batch_size: Annotated[int, Bounds(2)] = 128
    """Frames in each of its minibatches."""
    imitation_reuse: Positive = 8.0
    """Times that a frame is learned from, on average."""
    replay_size: PositiveCount = 40_000
    """Frames that are kept."""
    imitation_loss: NonNegative = 1.0
    """Weight with which imitation goes on during PPO, so that a noisy gradient cannot undo it."""
    train_ep_len: PositiveCount = 100
    """Cut training episodes here."""


@dataclass(frozen=True)
class Config(TrainConfig):
    task: TaskConfig = field(default_factory=TaskConfig)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    warm_start: WarmStartConfig = field(default_factory=WarmStartConfig)
    workers: WorkerConfig = field(default_factory=WorkerConfig)


@dataclass(frozen=True)
class FilmConfig(Settings):
    """What --out writes."""

    videos: Annotated[int, Bounds(0)] = 3
    """Episodes to film."""


@dataclass(frozen=True)
class EvaluateConfig(Settings):
    evaluation: EvaluationConfig = field(default_factory=lambda: EvaluationConfig(deterministic=True))
    task: TaskConfig = field(default_factory=TaskConfig)
    film: FilmConfig = field(default_factory=FilmConfig)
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

PRESETS = {"fast": FAST}


def adapt_defaults(config: Config) -> Config:
    """PPO with no warm start needs bolder steps and more noise than PPO that polishes one."""
    if config.warm_start.teacher == "none":
        return config.replace(learning_rate=3e-4, initial_log_std=-0.5, update_epochs=4, num_minibatches=4)
    return config
