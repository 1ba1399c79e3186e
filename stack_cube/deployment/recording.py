"""The work of `record`: rehearse, and add each success to a LeRobot dataset."""

import contextlib
import hashlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from common.errors import RunError, UserError, notice
from common.logs.console import Progress
from common.parallel.hardware import torch_threads
from common.run.seeds import Stream, derive_seed
from common.storage.files import atomic_write, make_folder, remove_partial_files
from stack_cube.assets.from_urdf import load_arm
from stack_cube.config.deployment import RecordConfig
from stack_cube.deployment.attempt import Attempt
from stack_cube.deployment.controller import Controller
from stack_cube.deployment.follower import require_lerobot
from stack_cube.deployment.safety import sigterm_as_ctrl_c
from stack_cube.policy import load_rig_policy, task_of

_SOURCE = "source.json"
_MOST_FAILURES_IN_A_ROW = 20


def record(config: RecordConfig) -> str:
    """Bring the dataset up to `config.episodes`, and return what to print."""
    policy = load_rig_policy(config.checkpoint, config.rig)
    require_lerobot("recording")
    from stack_cube.deployment.lerobot_dataset import INFO, add_episode
    from stack_cube.deployment.rehearsal.robot import RehearsalRobot
    from stack_cube.deployment.rehearsal.trials import run_trial

    task = task_of(policy, config.task)
    rig, arm = policy.rig, policy.arm if config.robot_urdf is None else load_arm(config.robot_urdf)
    folder, fps = make_folder(config.out), config.fps or rig.cameras.base.fps
    sentence = config.sentence or task.sentence.format(object=task.object.label, target=task.target.label)
    weights = b"".join(tensor.numpy().tobytes() for tensor in policy.state_dict().values())
    settings = {"rig": rig.model_dump(mode="json"), "fps": fps, "seed": config.seed, "desk": config.desk}
    settings |= {"sentence": sentence, "checkpoint": _digest(weights), "robot_urdf": _digest(*arm.files.values())}
    if not (folder / _SOURCE).exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UserError(f"{folder} holds files that `record` did not write; give --out a new folder")
    with _locked(folder), torch_threads(1), sigterm_as_ctrl_c():
        remove_partial_files(folder)
        count = json.loads((folder / INFO).read_bytes())["total_episodes"] if (folder / INFO).exists() else 0
        desks = _earlier_desks(folder, settings)[:count] if count else []
        controller, progress, first_seed = (
            Controller(policy),
            Progress("recording"),
            derive_seed(Stream.GENERATION, config.seed),
        )
        try:
            for desk in itertools.count(desks[-1] + 1 if desks else 0):
                if len(desks) >= config.episodes:
                    break
                if desk - max(desks, default=-1) > _MOST_FAILURES_IN_A_ROW:
                    raise RunError(
                        f"{_MOST_FAILURES_IN_A_ROW} attempts in a row failed; try the policy with deploy --rehearse"
                    )
                with RehearsalRobot(rig, arm, task, first_seed + desk, desk=config.desk) as robot:
                    if run_trial(robot, Attempt(controller))["success"]:
                        _write_source(folder, settings, [*desks, desk])
                        add_episode(folder, rig, fps, sentence, robot.replay(fps))
                        desks.append(desk)
                progress.show(len(desks) / config.episodes)
        except KeyboardInterrupt:
            notice(f"Stopped. {folder} keeps its {len(desks)} episodes, and the same command carries on from them.")
            raise
        finally:
            progress.close()
    return f"{folder} has {len(desks)} simulated episodes, from {desks[-1] + 1} attempts."


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        with filelock.FileLock(folder / ".lock", timeout=0):
            yield
    except filelock.Timeout:
        raise UserError(f"another process is recording in {folder}; stop it, or choose another --out") from None


def _earlier_desks(folder: Path, settings: dict[str, Any]) -> list[int]:
    """The number of each stored episode's desk. A dataset only grows under the settings that began it."""
    try:
        source = json.loads((folder / _SOURCE).read_bytes())
        earlier, desks = dict(source["settings"]), list(source["desks"])
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{folder / _SOURCE} is not as `record` wrote it; give --out a new folder") from None
    if changed := [f"--{name.replace('_', '-')}" for name in settings if earlier.get(name) != settings[name]]:
        raise UserError(f"{folder} was recorded with another {' and '.join(changed)}; give --out a new folder")
    return desks


def _write_source(folder: Path, settings: dict[str, Any], desks: list[int]) -> None:
    source = {"method": "stack_cube.record, simulated in MuJoCo", "settings": settings, "desks": desks}
    with atomic_write(folder / _SOURCE) as temporary:
        temporary.write_text(json.dumps(source, indent=2), encoding="utf-8")


def _digest(*contents: bytes) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()
