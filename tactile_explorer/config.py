"""The settings, and the two presets."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from common.cli.settings import Count, NonNegative, Positive, PositiveCount, PositiveShare, Settings, Share
from common.config import EvaluationConfig, TrainConfig, Units
from common.errors import UserError

PROJECT = "tactile_explorer"
CONTACT_TOLERANCE_M = 0.0005


@dataclass(frozen=True)
class TaskConfig(Settings):
    """The parts, the probe and the workspace."""

    objects: str | None = None
    """A folder of 2 to 100 meshes or CAD files, one for each class. Default: ten built-in polygons."""
    units: Units = "m"
    """The units of those files that state none: OBJ, STL and PLY."""
    workspace_m: Positive = 0.3
    """Side of the square workspace."""
    cell_m: Positive = 0.005
    """Side of a cell, which is the length of a move."""
    reach_m: Positive = 0.0201
    """The finger feels a contact when its centre is this close to a part's outline."""
    sensor_noise: Annotated[float, Field(ge=0, le=0.5)] = 0.005
    """Chance that a reading is flipped."""
    translate: bool = True
    """Shift the part from the middle of the workspace."""
    translate_range: NonNegative = 0.01
    """With --translate, the full width of the range of shifts on each axis, in metres."""
    num_orientations: Annotated[int, Field(ge=-1)] = -1
    """Number of evenly spaced yaws, or -1 for any."""
    start_on_border: bool = True
    """Walk from the corner to the first contact before the episode starts."""
    max_ep_len: PositiveCount = 2000
    """An episode is cut after this many actions."""
    terminal_confidence: PositiveShare = 0.98
    """An episode ends when the top probability reaches this."""
    backend: Literal["geometric", "pybullet"] = "geometric"
    """What computes contacts. PyBullet is the slow reference."""
    render_pybullet: bool = False
    """Show the first env in PyBullet's window; implies --backend pybullet."""
    render_ob: bool = False
    """Show the first env's grid in a window."""
    flip: bool = False
    """A part may lie with either face up. Implies --search."""
    open_set: bool = False
    """The workspace may hold an unknown part, or nothing. Implies --search."""
    search: bool = False
    """Search the whole workspace for the part, not just its diagonal. A --translate-range above 0.02 needs this."""

    @property
    def cells(self) -> int:
        """Cells on each side of the grid."""
        return round(self.workspace_m / self.cell_m)

    @property
    def shift_m(self) -> float:
        """The largest shift on each axis."""
        return self.translate_range / 2 if self.translate else 0.0

    @property
    def largest_radius_m(self) -> float:
        """Of a part that the finger can always get round; or with a search, that always leaves it its corner."""
        room_m = self.workspace_m / 2 - self.shift_m
        return (min(2**0.5 * room_m, self.workspace_m / 2) if self.searches else room_m) - self.cell_m - self.reach_m

    @property
    def searches(self) -> bool:
        return self.search or self.flip or self.open_set

    @property
    def needs_search(self) -> bool:
        """Whether it lacks --search, though the part may lie well off the diagonal."""
        return self.translate_range > 0.02 and self.translate and self.start_on_border and not self.searches

    def check(self) -> None:
        if not 8 <= self.cells <= 160:
            raise UserError(f"the grid has {self.cells} cells a side; set --workspace-m and --cell-m for 8 to 160")
        if self.num_orientations == 0:
            raise UserError("--num-orientations is 0; give a positive number, or -1 for any yaw")


@dataclass(frozen=True)
class MethodConfig(Settings):
    """The explorer and the discriminator."""

    explorer: str = "ppo"
    """What chooses the moves: ppo, random, not_go_back, info_gain, edge, robust_edge, all_in_one, or MODULE:NAME."""
    discriminator: str = "learned"
    """What names the part and decides when to stop: learned, ensemble, bayes, icp, gt, dummy, or MODULE:NAME."""
    icp_min_points: PositiveCount = 25
    """Contacts that the icp discriminator needs before it names a part."""
    icp_yaws: PositiveCount = 36
    """How many initial yaws the icp discriminator tries."""
    poses: Annotated[int, Field(ge=64, le=1_000_000)] | None = None
    """Poses of each part that bayes and the fast discriminator compare. Default: 20,000, or fewer for over 20 parts."""
    tolerance_cells: Annotated[float, Field(ge=0, le=5)] = 0.0
    """The standard deviation of the error allowed in the part's position and the finger's reach, in cells."""
    bayes_error_rate: Annotated[float, Field(gt=0, le=0.4)] | None = None
    """For bayes, the chance that a cell disagrees with the nearest pose. Default: the sensor noise plus 0.025."""


@dataclass(frozen=True)
class NetworkConfig(Settings):
    """The networks."""

    network: Literal["fast", "embedding", "cnn"] = "fast"
    """A discriminator that looks up the known outlines, a small one that learns them, or the paper's CNNs."""
    dropout: bool = True
    """Train the CNN discriminator with the paper's dropout. Without it, a CPU can skip the grid's unknown parts."""
    ensemble_size: Annotated[int, Field(ge=2)] = 3
    """Networks in the ensemble discriminator."""
    answer_loss: NonNegative = 0.0
    """For all_in_one, the weight of a cross-entropy loss on its answers, beside PPO's."""
    answer_bias: float = -5.0
    """For all_in_one, the initial bias of the answers' logits. At 0, it answers too early to learn."""


@dataclass(frozen=True)
class RewardConfig(Settings):
    """The explorer's training episodes."""

    reward_type: Literal["true_class", "true_log_odds", "sparse", "dense_linear", "dense_exp"] = "true_class"
    """Reward the rise in the true class's probability or its log-odds, or a new maximum of the top probability."""
    exp_knob: Positive | None = None
    """The steepness of --reward-type dense_exp."""
    use_correctness: bool = False
    """Reward only right predictions."""
    step_cost: NonNegative = 0.02
    """The cost of each action, which is subtracted from the reward."""
    contact_bonus: NonNegative = 0.02
    """The reward for each new contact at the start of training."""
    contact_bonus_share: PositiveShare = 0.1
    """The share of the budget over which --contact-bonus fades to 0."""
    train_ep_len: PositiveCount | None = 120
    """Truncate training episodes after this many actions, if that is below --max-ep-len."""
    mask_moves: bool = True
    """Allow only the moves that lead soonest to an unknown cell, in training and in evaluation."""
    contact_cost: NonNegative = 0.0
    """The extra cost of an action that meets the part, and so leaves the finger where it was."""

    def check(self) -> None:
        if self.reward_type == "dense_exp" and self.exp_knob is None:
            raise UserError("--reward-type dense_exp needs its steepness; add --exp-knob")


@dataclass(frozen=True)
class CoTrainingConfig(Settings):
    """The rounds in which the discriminator and the explorer take turns."""

    train_discriminator: bool = True
    """Train a learned discriminator, or keep it as it is."""
    discriminator_path: str | None = None
    """Start from the discriminator in this checkpoint."""
    explorer_path: str | None = None
    """Start from the explorer in this checkpoint."""
    explorer_steps: PositiveCount = 1
    """The explorer's steps in a round, rounded up to whole rollouts."""
    restart_each_round: bool = False
    """In each round, give the discriminator a fresh Adam, and run the explorer's rate schedule from its start."""
    discriminator_lr: Positive = 5e-3
    """The discriminator's learning rate. Without --restart-each-round it falls to 0 over the run."""
    discriminator_batch_size: Annotated[int, Field(ge=2)] = 128
    """Grids in each of the discriminator's minibatches."""
    discriminator_epochs: PositiveCount = 1
    """The discriminator's epochs in each round."""
    first_round_epochs: PositiveCount = 1
    """The discriminator's epochs in the first round."""
    validation_share: Annotated[float, Field(ge=0, le=0.9)] = 0.0
    """The share of episodes that is held out to choose the discriminator's best epoch in each round."""
    buffer_size: Annotated[int, Field(ge=10)] = 1024
    """Grids in the buffer. The discriminator waits until it is full."""
    add_prob: PositiveShare = 0.125
    """Chance that a grid with a newly found cell joins the buffer."""
    num_rotations: PositiveCount = 1
    """Store this many evenly rotated copies of each grid."""
    rotate: bool = False
    """Rotate each grid by a random angle when it is read from the buffer."""
    collect_initial_batch: bool = False
    """Fill the buffer before the explorer starts to learn."""
    initial_batch_policy: Literal["random", "agent"] = "random"
    """Which explorer first fills the buffer: the random one, or the untrained network."""
    initial_batch_ep_len: PositiveCount = 2000
    """The length of the episodes that first fill the buffer."""
    multiprocess: bool = False
    """Compute contacts in one process for each core. It pays off with --backend pybullet."""
    save_discriminator_data: bool = False
    """Save each round's grids, and a histogram of their known cells."""
    save_length: Positive = 2000
    """Skip periodic checkpoints while the mean episode is longer than this."""
    save_success: Share = 0.0
    """Skip periodic checkpoints while the success rate is below this."""


@dataclass(frozen=True)
class Config(TrainConfig):
    main_flags = ("objects", "units", "minutes", "run_dir", "reach_m", "translate_range", "flip", "open_set", "network")

    task: TaskConfig = field(default_factory=TaskConfig)
    method: MethodConfig = field(default_factory=MethodConfig)
    networks: NetworkConfig = field(default_factory=NetworkConfig)
    reward: RewardConfig = field(default_factory=RewardConfig)
    cotraining: CoTrainingConfig = field(default_factory=CoTrainingConfig)

    def check(self) -> None:
        super().check()
        if self.task.open_set and not self.task.start_on_border:
            raise UserError("it is the search that finds a workspace empty; keep --start-on-border with --open-set")


@dataclass(frozen=True)
class EvaluateConfig(Settings):
    main_flags = ("checkpoint", "episodes", "out", "json", "objects", "units", "explorer", "discriminator")

    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    task: TaskConfig = field(default_factory=TaskConfig)
    method: MethodConfig = field(default_factory=MethodConfig)


@dataclass(frozen=True)
class ClassifyConfig(Settings):
    main_flags = ("objects", "units", "reach_m", "checkpoint", "json")

    checkpoint: str | None = None
    """Use this checkpoint's discriminator and parts. Default: the bayes discriminator, which needs no training."""
    json: bool = False
    """Print one JSON object instead of a table."""
    bayes_error_rate: Annotated[float, Field(gt=0, le=0.4)] = 0.05
    """Chance that a recorded cell disagrees with the model; a real arm errs more than the simulator."""
    tolerance_cells: Annotated[float, Field(ge=0, le=5)] = 0.5
    """How far the part's place and the finger's reach may be from their settings: one sigma, in cells."""
    task: TaskConfig = field(default_factory=TaskConfig)


@dataclass(frozen=True)
class IdentifyConfig(Settings):
    main_flags = ("grbl", "objects", "units", "reach_m", "workspace_m", "out", "json")

    grbl: str | None = None
    """The machine's serial port, such as /dev/ttyUSB0 or COM3; or `simulated`, to try it with no hardware."""
    objects: str | None = None
    """A folder of 2 to 100 meshes or CAD files, one for each part."""
    units: Units | None = None
    """The units of those files that state none: OBJ, STL and PLY. Default: m."""
    reach_m: Annotated[float, Field(gt=0, le=0.05)] | None = None
    """The radius of the probe's ball: 0.001 for a ball that is 2 mm across."""
    workspace_m: Positive | None = None
    """Side of the square in which the probe may move. Default: 0.3."""
    cell_m: Positive | None = None
    """The length of a move. The probe can miss a notch that is narrower. Default: 0.005."""
    flip: bool = True
    """Either face of the part may be up. Turn it off to tell a left-hand part from a right-hand one."""
    tolerance_m: Annotated[float, Field(ge=0.0001, le=0.01)] = CONTACT_TOLERANCE_M
    """How far a contact may be from the part's outline: the errors of the probe, the machine and the part together."""
    feed_mm_min: Annotated[float, Field(ge=1)] | None = None
    """The probing feed. Default: the feed at which the machine stops within 0.5 mm of a contact, at most 300."""
    checkpoint: str | None = None
    """A trained run, whose predictions let the probe skip some contacts. It also gives the parts and the workspace."""
    yes: bool = False
    """Skip the check in which you touch the probe by hand. An unplugged probe then crashes into the part."""
    out: str | None = None
    """A folder for a picture of the contacts and a table of them. They are also written after a stop."""
    json: bool = False
    """Print one JSON object."""
    seed: Count = 0
    """The random seed of the simulated part and its pose."""
    simulated_part: str | None = None
    """What the simulated machine holds: a part's name, or `nothing`. Default: any of the parts."""


FAST = Config().replace(
    total_timesteps=4_000_000,
    eval_episodes=2000,
    eval_share=0.34,
    log_interval=10,
    running_stat_len=2000,
    num_envs=512,
    num_steps=16,
    gamma=0.99,
    gae_lambda=0.85,
    update_epochs=2,
    num_minibatches=8,
    ent_coef=0.03,
    final_ent_share=0.05,
    learning_rate=1.5e-3,
    anneal_lr=True,
    use_bf16=True,
)

PAPER = Config().replace(
    exp_name="train_rl_ppo",
    save_dir="models",
    wandb_project_name="tandem",
    total_timesteps=1_000_000_000,
    eval_episodes=16,
    eval_freq=500,
    save_interval=50,
    log_interval=10,
    interval_unit="episodes",
    num_envs=16,
    num_steps=128,
    num_minibatches=4,
    update_epochs=4,
    ent_coef=0.05,
    clip_coef=0.1,
    clip_vloss=True,
    learning_rate=1e-3,
    anneal_lr=True,
    final_lr_share=0.1,
    network="cnn",
    answer_bias=0.0,
    reward_type="sparse",
    step_cost=0.0,
    contact_bonus=0.0,
    train_ep_len=None,
    mask_moves=False,
    explorer_steps=200_000,
    restart_each_round=True,
    discriminator_lr=1e-3,
    discriminator_batch_size=64,
    discriminator_epochs=15,
    first_round_epochs=15,
    validation_share=0.2,
    buffer_size=1_000_000,
    add_prob=1.0,
    collect_initial_batch=True,
    multiprocess=True,
)

PRESETS = {"fast": FAST, "paper": PAPER}
