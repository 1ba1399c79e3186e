"""The settings of the commands that take a trained policy out of the simulator."""

from dataclasses import dataclass
from typing import Literal

from common.cli.settings import Count, PositiveCount, Settings

DeskKind = Literal["clear", "cluttered", "missing", "look-alikes", "covered"]


@dataclass(frozen=True)
class ExportConfig(Settings):
    checkpoint: str | None = None
    """A checkpoint file, or a run folder, whose best checkpoint is used. Default: the shipped policy."""
    out: str = "policy.onnx"
    """The file to write."""
    rig: str | None = None
    """A rig file, or `standard`. Default: the checkpoint's. With no --checkpoint, it picks the shipped rig policy."""


@dataclass(frozen=True)
class DeployConfig(Settings):
    main_flags = ("port", "id", "rig", "check_rig", "park", "rehearse", "checkpoint", "episodes", "out")

    port: str | None = None
    """The arm's serial port, as lerobot-find-port names it."""
    id: str = "follower"
    """The arm's name, as it was given to lerobot-calibrate."""
    rehearse: bool = False
    """Use a MuJoCo model of the rig, with a real one's errors, and no hardware."""
    check_rig: bool = False
    """Or --check. Overlay the real and the simulated views, and fit the joints and the cameras."""
    park: bool = False
    """Only fold the arm slowly, and turn its torque off. It needs no cameras."""
    checkpoint: str | None = None
    """A checkpoint file or a run folder that was trained with --rig. Default: the shipped one for the standard rig."""
    rig: str | None = None
    """A rig file, or `standard`. Default: the checkpoint's."""
    planner: bool = False
    """Stack two cubes with the scripted planner and the checkpoint's perception, as a baseline."""
    task: str | None = None
    """MODULE:NAME, to rehearse a policy whose task is in a module of yours."""
    out: str | None = None
    """A folder for videos and the rehearsal's table, or for what --check writes (rig_check, or rehearsed_check)."""
    episodes: PositiveCount = 1
    """Attempts to rehearse, each on another desk."""
    desk: DeskKind = "clear"
    """What is on the rehearsal's desk. Only clear and cluttered let the arm succeed; the others test that it stops."""
    seed: Count = 0
    """The rehearsal's random seed."""
    robot_urdf: str | None = None
    """Rehearse with this model of the arm, such as the official one. Default: the checkpoint's."""
    json: bool = False
    """Print the rehearsal's figures as one JSON object."""


@dataclass(frozen=True)
class RecordConfig(Settings):
    main_flags = ("checkpoint", "rig", "episodes", "out")

    checkpoint: str | None = None
    """A checkpoint file or a run folder that was trained with --rig. Default: the shipped one for the standard rig."""
    rig: str | None = None
    """A rig file, or `standard`. It gives the cameras' keys and sizes, and the units. Default: the checkpoint's."""
    task: str | None = None
    """MODULE:NAME, if the policy's task is in a module of yours."""
    episodes: PositiveCount = 50
    """How many successful episodes the dataset should have. A stopped run carries on until it has them."""
    out: str = "lerobot_dataset"
    """The dataset's folder."""
    fps: PositiveCount | None = None
    """Frames a second. Default: the fixed camera's, since LeRobot only merges datasets of one rate."""
    sentence: str | None = None
    """The task in words, for policies that read it. Default: the task's own."""
    desk: Literal["clear", "cluttered"] = "clear"
    """Whether the desk holds only the task's objects, or four other things too."""
    seed: Count = 0
    """The desks' random seed."""
    robot_urdf: str | None = None
    """Draw and simulate this model of the arm, such as the official one. Default: the checkpoint's."""
