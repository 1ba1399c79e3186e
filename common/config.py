"""The settings that every project has."""

import time
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from common.cli.settings import Count, NonNegative, Positive, PositiveCount, PositiveShare, Settings, Share
from common.errors import UserError
from common.storage.migrations import Migration

# Format 2 changed a run's checkpoints, and only added to its settings.
RUN_MIGRATIONS: list[Migration] = [dict]
RUN_FORMAT = len(RUN_MIGRATIONS) + 1
"""The format of a run folder, which its config.json states."""

Units = Literal["m", "cm", "mm", "in"]
Advantage = Literal["gae", "returns", "finite_horizon"]
OptimizerName = Literal["adam", "soap"]
KLGuard = Literal["off", "stop_minibatch", "stop_epoch", "rollback_epoch", "rollback_update"]


@dataclass(frozen=True)
class PPOConfig(Settings):
    """PPO."""

    num_envs: PositiveCount = 16
    """Environments that step together."""
    num_steps: PositiveCount = 128
    """Steps of each environment in a rollout."""
    gamma: Share = 0.99
    """Discount factor."""
    gae_lambda: Share = 0.95
    """The λ of GAE."""
    advantage: Advantage = "gae"
    """How advantages are estimated: by GAE, from discounted returns, or by GAE averaged over the remaining steps."""
    bootstrap_terminal: bool = False
    """Bootstrap the value when an episode terminates, as well as when it is truncated."""
    reward_scale: Positive = 1.0
    """Multiply all rewards by this."""
    update_epochs: PositiveCount = 4
    """Passes over each rollout."""
    num_minibatches: PositiveCount = 4
    """Minibatches in each pass over a rollout."""
    minibatch_size: Annotated[int, Field(ge=2)] | None = None
    """Largest minibatch; replaces --num-minibatches."""
    clip_coef: Positive = 0.2
    """Clip range of the probability ratio, and of the value with --clip-vloss."""
    clip_vloss: bool = False
    """Clip the value loss."""
    norm_adv: bool = True
    """Normalise the advantages of each minibatch."""
    ent_coef: NonNegative = 0.01
    """Weight of the entropy bonus."""
    final_ent_share: Share = 1.0
    """Share of --ent-coef that is left at the end of the schedule."""
    vf_coef: NonNegative = 0.5
    """Weight of the value loss."""
    kl_guard: KLGuard = "off"
    """What happens when the policy moves by more than --target-kl."""
    target_kl: Positive = 0.03
    """The KL divergence at which --kl-guard acts, and for which --adaptive-lr aims."""
    optimizer: OptimizerName = "adam"
    """The optimiser. SOAP's steps cost more than Adam's, but it often needs fewer samples."""
    learning_rate: Positive = 3e-4
    """The optimiser's learning rate."""
    adaptive_lr: bool = False
    """After each update, raise or lower the learning rate so that the policy moves by about --target-kl."""
    anneal_lr: bool = False
    """Lower the learning rate linearly. With --adaptive-lr, lower the KL divergence that it aims for."""
    final_lr_share: Share = 0.0
    """Share of the learning rate that --anneal-lr leaves at the end."""
    max_grad_norm: Positive = 0.5
    """Gradients are clipped to this norm."""
    clip_separately: bool = False
    """Clip the critic's gradients separately from the other gradients."""
    use_bf16: bool = False
    """Train in bfloat16 where the hardware has it."""
    buffer_on_cpu: bool = False
    """Keep rollouts in main memory while the network is on a GPU."""

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.num_steps

    def check(self) -> None:
        minibatches = 1 if self.minibatch_size else self.num_minibatches
        if self.batch_size < 2 * minibatches:
            raise UserError(
                f"a rollout of {self.batch_size} steps cannot fill {minibatches} minibatches of two or more; "
                "raise --num-envs or --num-steps, or lower --num-minibatches"
            )


@dataclass(frozen=True)
class RunConfig(Settings):
    """The run: its budget, folder, hardware and logs."""

    run_dir: str | None = None
    """The run folder, which must be new or empty. Default: a new one in --save-dir."""
    save_dir: str = "runs"
    """Where run folders go."""
    exp_name: str | None = None
    """Start of the run folder's name. Default: the project."""
    seed: Count = 1
    """Random seed."""
    total_timesteps: PositiveCount = 1_000_000
    """Budget in environment steps, over all stages."""
    minutes: Positive | None = None
    """Budget in wall time, from launch to exit; replaces --total-timesteps."""
    checkpoint: str | None = None
    """Start from the weights in this checkpoint file or run folder."""
    cuda: bool = True
    """Use a GPU if there is one."""
    cpus: tuple[Count, ...] = ()
    """Pin the run to these cores."""
    torch_deterministic: bool = True
    """Ask cuDNN for deterministic kernels."""
    eval_episodes: PositiveCount = 100
    """Episodes in each validation. Fewer are run if they would take more than 4% of the budget."""
    eval_freq: PositiveCount | None = None
    """Iterations between validations; replaces --eval-share."""
    eval_share: PositiveShare = 0.25
    """Share of the budget between validations."""
    eval_at_start: bool = False
    """Validate before the first update too."""
    save_model: bool = True
    """Keep periodic checkpoints beside last.pt and best.pt."""
    save_interval: PositiveCount | None = None
    """Iterations between periodic checkpoints. Default: one at each validation."""
    log_interval: PositiveCount = 1
    """Iterations between log rows."""
    running_stat_len: PositiveCount = 100
    """How many of the latest episodes the logged episode figures are averaged over."""
    track: bool = False
    """Log to Weights & Biases too; offline if there is no key or no network."""
    wandb_project_name: str = "tabletop-rl"
    """The Weights & Biases project."""
    wandb_entity: str | None = None
    """The Weights & Biases team."""
    wandb_group: str | None = None
    """The Weights & Biases group."""
    interval_unit: Literal["iterations", "episodes"] = "iterations"
    """The unit of --save-interval and --log-interval. With episodes, periodic checkpoints hold only the policy."""


@dataclass(frozen=True)
class WorkerConfig(Settings):
    """Processes."""

    num_workers: Count | None = None
    """Worker processes that simulate. With 0, the main process does. Default: one for each core."""


@dataclass(frozen=True)
class TrainConfig(Settings):
    """A project adds its own groups to these."""

    run: RunConfig = field(default_factory=RunConfig)
    ppo: PPOConfig = field(default_factory=PPOConfig)

    def check(self) -> None:
        if self.run.minutes is None and self.run.total_timesteps < self.ppo.batch_size:
            raise UserError(
                f"--total-timesteps {self.run.total_timesteps} is less than one batch of {self.ppo.batch_size} steps; "
                "raise it, or lower --num-envs or --num-steps"
            )


@dataclass(frozen=True)
class Launch:
    """How a run was started, as opposed to what it does."""

    resume: bool = False
    """Carry on from the last checkpoint in the config's `run_dir`."""
    started: float = field(default_factory=time.monotonic)
    """When the --minutes budget began, on `time.monotonic`'s clock."""
    in_memory: bool = False
    """Keep no run folder. The run then only shows its progress, and neither validates nor saves."""


@dataclass(frozen=True)
class EvaluationConfig(Settings):
    """The evaluation."""

    checkpoint: str | None = None
    """A checkpoint file, or a run folder, whose best checkpoint is used. Default: the shipped policy."""
    episodes: PositiveCount = 100
    """Whole episodes to run."""
    seed: Count = 0
    """Random seed. Whatever it is, the scenes differ from those of training and validation."""
    deterministic: bool = False
    """Take the policy's most likely action instead of sampling."""
    out: str | None = None
    """Write episodes.csv, summary.json and images to this folder."""
    json: bool = False
    """Print one JSON object instead of a table."""
