"""An agent's settings and their defaults."""

from dataclasses import dataclass, field
from typing import Literal

from common.cli.settings import PositiveCount, Settings
from common.config import EvaluationConfig, PPOConfig, RunConfig, TrainConfig
from common.errors import UserError

PROJECT = "common"


@dataclass(frozen=True)
class AgentConfig(Settings):
    """The env and the network."""

    env_id: str | None = None
    """A Gymnasium id. `module:Id` first imports the module that registers it."""
    hidden_sizes: tuple[PositiveCount, ...] = (64, 64)
    """Widths of the hidden layers of the actor, and of the critic."""
    recurrent: bool = False
    """Give the policy a memory."""
    memory_cell: Literal["lstm", "gru"] = "lstm"
    """The recurrent layer."""
    memory_width: PositiveCount = 64
    """Units of the recurrent layer."""
    sequence_length: PositiveCount = 16
    """Steps through which a recurrent policy's gradients flow back."""
    log_std_init: float = -0.5
    """The initial log standard deviation of continuous actions, after their bounds are scaled to -1 and 1."""
    normalize_obs: bool = True
    """Standardise observations by their running mean and standard deviation."""
    normalize_reward: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""
    max_eval_steps: PositiveCount = 10_000
    """If the env has no time limit, evaluation truncates an episode after this many steps."""

    def check(self) -> None:
        if self.memory_cell != "lstm" and not self.recurrent:
            raise UserError("--memory-cell is for a policy with a memory; set --recurrent too")


@dataclass(frozen=True)
class Config(TrainConfig):
    main_flags = (
        *("env_id", "total_timesteps", "minutes", "run_dir", "seed", "checkpoint"),
        *("recurrent", "hidden_sizes", "num_envs", "learning_rate", "gamma", "track"),
    )

    agent: AgentConfig = field(default_factory=AgentConfig)


DEFAULTS = Config(
    RunConfig(seed=0, total_timesteps=100_000, eval_episodes=16, running_stat_len=20),
    PPOConfig(
        num_envs=8,
        num_steps=128,
        gae_lambda=0.95,
        update_epochs=10,
        num_minibatches=4,
        ent_coef=0.0,
        vf_coef=1.0,
        kl_guard="stop_minibatch",
        target_kl=0.15,
        learning_rate=1e-3,
        anneal_lr=True,
    ),
)


@dataclass(frozen=True)
class EvaluateConfig(EvaluationConfig):
    """The evaluation."""

    checkpoint: str | None = None
    """A saved agent, or a run folder, whose best checkpoint is used."""
    deterministic: bool = True
    """Take the policy's most likely action instead of sampling."""
    env_id: str | None = None
    """A Gymnasium id. Default: the one that it was trained on."""
