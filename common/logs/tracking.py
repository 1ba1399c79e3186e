"""Opt-in Weights & Biases logging, which never blocks or ends a run."""

import os
from pathlib import Path
from typing import Any

import dowel

from common.config import TrainConfig
from common.errors import notice

_TIMEOUT_S = 15


class WandbOutput(dowel.LogOutput):
    """wandb's own settings choose the mode, the server and the key. If they lead nowhere, it logs offline."""

    types_accepted = (dowel.TabularInput,)

    def __init__(self, folder: Path, config: TrainConfig) -> None:
        self._run: Any = None
        for mode in (None, "offline"):
            try:
                self._run = _start(folder, config, mode)
                self._first_step = self._run.step if self._run.resumed else 0
                break
            except Exception as error:  # Tracking is not worth a run.
                self._run = None
                notice(f"Weights & Biases could not start ({error}), so {'it is off' if mode else 'it logs offline'}.")

    def record(self, data: dowel.TabularInput, prefix: str = "") -> None:
        step = int(data.as_dict["global_step"])
        # A resumed run makes the steps after its checkpoint again, and wandb takes each step once.
        if self._run is not None and step >= self._first_step:
            try:
                self._run.log(data.as_dict, step=step, commit=True)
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


def _start(folder: Path, config: TrainConfig, mode: Any) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    # Without a key, `init` would prompt for one.
    uploads = (mode or wandb.setup().settings.mode) not in ("offline", "dryrun", "disabled")
    if uploads and not wandb.login(prompt=False, verify=False):
        notice("Weights & Biases has no key, so it logs offline; upload later with `wandb login` and `wandb sync`.")
        mode = "offline"
    id_file = folder / "wandb_id.txt"
    run_id = id_file.read_text(encoding="utf-8").strip() if id_file.exists() else None
    run = wandb.init(
        project=config.run.wandb_project_name,
        entity=config.run.wandb_entity,
        group=config.run.wandb_group,
        name=folder.name,
        dir=folder,
        config=config.flat(),
        mode=mode,
        id=run_id or None,
        resume="allow" if run_id else None,
        settings=wandb.Settings(init_timeout=_TIMEOUT_S, finish_timeout=_TIMEOUT_S, console="off"),
    )
    id_file.write_text(run.id, encoding="utf-8")
    return run
