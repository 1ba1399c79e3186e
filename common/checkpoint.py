"""The one checkpoint format."""

import importlib
import io
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from common.cli.settings import Settings
from common.errors import UserError
from common.storage.files import atomic_write, user_path
from common.storage.migrations import Migration, migrate

_PACKAGES = {name: name for name in ("stack_cube", "tactile_explorer", "cluttergen")} | {"common": "common.agent"}
"""The package whose module `migrations` knows each project's checkpoints."""


def _to_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Each package migrates its own checkpoints. Those of a user's own loop need no change."""
    if content["project"] not in _PACKAGES:
        return content
    return importlib.import_module(f"{_PACKAGES[content['project']]}.migrations").checkpoint_to_format_2(content)


MIGRATIONS: list[Migration] = [_to_format_2]
FORMAT = len(MIGRATIONS) + 1

S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Checkpoint:
    """Plain types and tensors only, so that loading never runs code from the file."""

    project: str
    config: dict[str, Any]
    policy: dict[str, Any]
    """All that evaluation needs: weights, normalisers, and the objects or the robot."""
    run: dict[str, Any]
    """The counters, the best score and the command line."""
    training: dict[str, Any] | None = None
    """What resuming needs too: optimisers, stages and random states. A shipped policy leaves it out."""

    def settings(self, defaults: S) -> S:
        """The config that it was trained with. Settings that were added since keep their defaults."""
        return defaults.updated(self.config)

    def save(self, *paths: Path) -> None:
        content = io.BytesIO()
        torch.save({"format": FORMAT} | plain(vars(self)), content)
        for path in map(user_path, paths):
            with atomic_write(path) as temporary:
                temporary.write_bytes(content.getbuffer())

    def for_shipping(self) -> "Checkpoint":
        """A small copy that can be evaluated or start a run, with large weights in half precision.

        It has no training state, and does not say where it was made.
        """
        config = self.config | {"run": self.config["run"] | {"run_dir": None}}
        counters = {name: value for name, value in self.run.items() if name != "command"}
        return Checkpoint(self.project, config, _halved(self.policy), counters)


def load_checkpoint(source: str | Path | None, project: str) -> Checkpoint:
    """Open a checkpoint file, a run folder's best checkpoint, or with None the project's shipped policy."""
    path = _locate(source, project)
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises a dozen kinds, with messages of many lines.
        raise UserError(f"{path} is cut off or is not a checkpoint; use another from a run's checkpoints/") from error
    foreign = UserError(f"{path} is not a tabletop-rl checkpoint; use one that {project}.train wrote")
    if not isinstance(content, dict) or not isinstance(content.get("format"), int) or "project" not in content:
        raise foreign
    is_whole = all(isinstance(content.get(part), dict) for part in ("config", "policy", "run"))
    if not is_whole and content["format"] <= FORMAT:
        raise foreign
    content = migrate(path, content, MIGRATIONS, project)
    return Checkpoint(project, content["config"], content["policy"], content["run"], content.get("training"))


def load_weights(model: nn.Module, weights: dict[str, Any]) -> None:
    """Load every weight, or say that the checkpoint is of another model."""
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:120]
        raise UserError(
            f"the checkpoint is of another model ({detail}); pass its run's config.json with --config"
        ) from error


def load_networks(networks: Mapping[str, nn.Module], checkpoint: Checkpoint) -> None:
    """Load those of the named networks that the checkpoint has too; there must be one."""
    if not networks.keys() & checkpoint.policy.keys():
        raise UserError(
            f"the checkpoint has no {' or '.join(networks) or 'such'} network for this method; give another"
        )
    for name in networks.keys() & checkpoint.policy.keys():
        load_weights(networks[name], checkpoint.policy[name])


def _locate(source: str | Path | None, project: str) -> Path:
    if source is None:
        source = Path(__file__).parent.parent / project / "pretrained" / "policy.pt"
    source = user_path(source)
    path = source / "checkpoints" / "best.pt" if source.is_dir() else source
    if not path.is_file():
        raise UserError(f"there is no checkpoint at {path}; name a .pt file or a run folder")
    return path


def plain(value: Any) -> Any:
    """`value` in the types that `torch.load(weights_only=True)` accepts."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value] if isinstance(value, list) else tuple(map(plain, value))
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    raise TypeError(f"a checkpoint cannot hold a {type(value).__name__}")


def _halved(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _halved(item) for key, item in value.items()}
    is_large_weight = isinstance(value, torch.Tensor) and value.dtype == torch.float32 and value.numel() > 100_000
    return value.half() if is_large_weight else value
