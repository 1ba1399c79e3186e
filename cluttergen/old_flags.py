"""The flags of ClutterGen's training script that we spell differently."""

import json
from pathlib import Path

from common.cli.flags import Flags, Ignored, OldFlags, optional_target_kl, switch, take
from common.errors import UserError

_POOL, _SCENES = "group_objects/group0_dinning_table", "union_scene"


def _numbers(values: list[str]) -> list[str]:
    try:
        return [str(number) for number in json.loads(" ".join(values)) or []]
    except (ValueError, TypeError):
        raise UserError(f"{' '.join(values)!r} is not a JSON list; write it as '[0.3, 0.35, 0.35]'") from None


def _region(values: list[str]) -> Flags:
    numbers = [] if values == ["None"] else _numbers(values)
    return {"region_half_extents": numbers[:2] or ["None"], "region_half_height": numbers[2:] or ["None"]}


OLD_FLAGS: OldFlags = {
    "max_num_placing_objs": "num_objects",
    "result_dir": "save_dir",
    "force_name": lambda values: {} if values == ["None"] else {"exp_name": values},
    "wandb": "track",
    "lr": "learning_rate",
    "gae": switch({"advantage": "gae"}, {"advantage": "returns"}),
    "target_kl": optional_target_kl,
    "tablehalfExtents": lambda values: {"table_half_extents": _numbers(values)},
    "QueryRegion_halfext": _region,
    # One number stands for both the linear and the angular limit.
    "vel_threshold": lambda values: {"vel_threshold": values * (2 if len(values) == 1 else 1)},
    "acc_threshold": lambda values: {"acc_threshold": values * (2 if len(values) == 1 else 1)},
    "collect_data": Ignored("every run is saved"),
    "debug": Ignored("--no-quiet and --rendering show the attempts"),
    "penalty": Ignored("it had none in the original; --failure-cost charges for a failed attempt"),
    "patience_iters": Ignored("a stage ends on its success alone"),
    "use_lstm": Ignored("there is no LSTM"),
    "eval": Ignored("python -m cluttergen.evaluate does that"),
    "tau": Ignored("PPO has no target network"),
}


def join_old_flags(flags: Flags) -> Flags:
    """Translate the old flags that mean something only together."""
    flags = dict(flags)
    root, pool, scenes, scene, index, env_name, pool_name = (
        take(flags, name)
        for name in (
            "asset_root",
            "object_pool_folder",
            "scene_pool_folder",
            "specific_scene",
            "index_episode",
            "env_name",
            "object_pool_name",
        )
    )
    assets, meant = Path(root or "assets"), {}
    if root or pool:
        meant["objects"] = str(assets / (pool or _POOL))
    if scene == "table":
        meant["support"] = "None"
    elif scenes or scene:
        meant["support"] = str(assets / (scenes or _SCENES) / ("" if scene in (None, "None") else str(scene)))
    if env_name or pool_name:
        meant["exp_name"] = f"{env_name or 'ClutterGen'}-{pool_name or 'Union'}"
    if "target_kl" in flags:
        meant["kl_guard"] = "rollback_update"
    if index not in (None, "best"):
        run = take(flags, "checkpoint")
        if run is None:
            raise UserError("--index-episode picks a checkpoint of a run; name the run with --checkpoint")
        name = f"step_{int(index):010d}" if str(index).isdigit() else index
        meant["checkpoint"] = str(Path(run) / "checkpoints" / f"{name}.pt")
    return {name: [value] for name, value in meant.items()} | flags
