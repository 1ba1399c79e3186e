"""Opt-in Weights & Biases logging, which never blocks or ends a run."""

import os
from pathlib import Path
from typing import Any

import dowel

from common.config import TrainConfig
from common.errors import notice


class WandbOutput(dowel.LogOutput):
    types_accepted = (dowel.TabularInput,)

    def __init__(self, folder: Path, config: TrainConfig) -> None:
        self._run: Any = None
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        mode = os.environ.get("WANDB_MODE", "online")
        if mode == "online" and not _has_key():
            notice("Weights & Biases has no key, so it logs offline; upload later with `wandb login` and `wandb sync`.")
            mode = "offline"
        for attempt in dict.fromkeys([mode, "offline"]):
            try:
                self._run = _start(folder, config, attempt)
                break
            except Exception as error:  # Tracking is not worth a run.
                notice(f"Weights & Biases could not start {attempt}: {error}")

    def record(self, data: dowel.TabularInput, prefix: str = "") -> None:
        if self._run is not None:
            try:
                self._run.log(data.as_dict, step=int(data.as_dict["global_step"]))
            except Exception as error:
                self._run = None
                notice(f"Weights & Biases stopped logging: {error}")

    def close(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            try:
                run.finish()
            except Exception as error:
                notice(f"Weights & Biases could not finish: {error}")


def _has_key() -> bool:
    netrc = Path(os.environ.get("NETRC") or Path.home() / ".netrc")
    return bool(os.environ.get("WANDB_API_KEY")) or (netrc.is_file() and b"wandb" in netrc.read_bytes())


def _start(folder: Path, config: TrainConfig, mode: Any) -> Any:
    import wandb

    return wandb.init(
        project=config.run.wandb_project_name,
        entity=config.run.wandb_entity,
        group=config.run.wandb_group,
        name=folder.name,
        dir=folder,
        config=config.flat(),
        mode=mode,
        settings=wandb.Settings(init_timeout=15, finish_timeout=15, console="off", silent=True),
    )
