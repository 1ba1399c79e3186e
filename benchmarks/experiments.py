"""The runs behind the figures in the docs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from benchmarks import commands
from benchmarks.commands import DATA


@dataclass(frozen=True)
class Experiment:
    project: str
    train: str | None
    """None for the shipped policy."""
    evaluate: str
    seeds: tuple[int, ...] = (1,)
    variations: Mapping[str, str] = field(default_factory=dict)
    """More evaluations of the same checkpoint, with these flags added."""


_POLYGONS = f"--objects {DATA}/tactile/polygons --sensor-noise 0.005"
CONCAVE = "runs/benchmarks/concave_parts"
_YCB = f"--objects {DATA}/clutter/ycb"
_LARGE, _SMALL = "--table-half-extents 0.3 0.35 0.35", "--table-half-extents 0.2 0.3 0.35"
_PAPER_ON_CPU = (
    "--max-num-obj-points 16 --max-num-qr-scene-points 4 --track-steps 4 --pretraining-steps 3000 --pc-batchsize 64 "
    "--project-features --hasty-physics --gamma 0 --vel-reward-scale 0 --no-last-object-bonus --ent-coef 0.002 "
    "--num-envs 256 --num-steps 8 --rollout-episodes 0 --minibatch-size 512 --update-epochs 3 --no-clip-vloss "
    "--optimizer soap --adaptive-lr --running-stat-len 1000 --eval-freq 100000 --eval-episodes 8 --num-workers 0"
)
_REGION_CHANGES = {
    change: f"--region-change {change} --episodes 300" for change in ("shift", "turn", "shrink", "grow", "all")
}
_OFFICIAL = f"--robot-urdf {DATA}/so101/so101_new_calib.urdf"
_BRIEF = "--minutes 6 --eval-share 1 --eval-episodes 8"
_THROUGH_ENCODERS = "--teacher none --no-act-on-estimate --minutes 60"
_BEFORE_PPO = {"before PPO": f"--checkpoint {commands.RUN}/checkpoints/warm_start.pt"}

EXPERIMENTS = {
    "tactile_5_minutes": Experiment("tactile_explorer", f"{_POLYGONS} --minutes 5", "--episodes 2000", (1, 2, 3)),
    "tactile_15_minutes": Experiment("tactile_explorer", f"{_POLYGONS} --minutes 15", "--episodes 2000", (1, 2, 3)),
    "tactile_memory": Experiment("tactile_explorer", "--minutes 15", "--episodes 200"),
    "tactile_concave": Experiment("tactile_explorer", f"--objects {CONCAVE} --units mm --minutes 5", "--episodes 2000"),
    "tactile_embedding": Experiment(
        "tactile_explorer", f"{_POLYGONS} --network embedding --minutes 15", "--episodes 2000"
    ),
    "tactile_all_in_one": Experiment(
        "tactile_explorer", f"{_POLYGONS} --network embedding --explorer all_in_one", "--episodes 2000"
    ),
    "tactile_paper": Experiment(
        "tactile_explorer",
        f"{_POLYGONS} --network cnn --explorer robust_edge",
        "--episodes 2000",
        variations={"cut at 65 moves": "--max-ep-len 65", "four times the noise": "--sensor-noise 0.02 --episodes 500"},
    ),
    "clutter_10_minutes": Experiment(
        "cluttergen", f"{_YCB} {_SMALL} --minutes 10", "--episodes 1000", (1, 2, 3, 4), {"large table": _LARGE}
    ),
    "clutter_memory": Experiment("cluttergen", "--minutes 15", "--episodes 20"),
    "clutter_untrained": Experiment(
        "cluttergen", None, f"{_YCB} {_SMALL} --policy untrained --episodes 1000", variations={"large table": _LARGE}
    ),
    "clutter_shipped": Experiment(
        "cluttergen",
        None,
        f"{_YCB} --episodes 1000",
        variations={"small table": f"{_SMALL} --episodes 300"} | _REGION_CHANGES,
    ),
    "clutter_source": Experiment(
        "cluttergen",
        f"{_YCB} --physics source --total-timesteps 100000 --eval-share 1 --eval-episodes 4",
        "--episodes 200",
        variations={"rrs": "--policy rrs"},
    ),
    "clutter_paper": Experiment(
        "cluttergen",
        f"--preset paper {_YCB} {_PAPER_ON_CPU} --total-timesteps 500000 --hint-weight 0.5 "
        "--learning-rate 5e-4 --target-kl 0.15 --final-lr-share 0.1",
        "--episodes 200",
    ),
    "stack_5_minutes": Experiment("stack_cube", f"{_OFFICIAL} --minutes 5", "--episodes 300", variations=_BEFORE_PPO),
    "stack_20_minutes": Experiment("stack_cube", f"{_OFFICIAL} --minutes 20", "--episodes 300", (2, 3), _BEFORE_PPO),
    "stack_shipped": Experiment(
        "stack_cube",
        None,
        "--episodes 300 --no-randomize",
        variations={
            "randomized": "--randomize",
            "blank images": "--blank-images --episodes 40",
            "official model": f"{_OFFICIAL} --episodes 100",
        },
    ),
    "stack_teacher_none": Experiment(
        "stack_cube", f"{_OFFICIAL} --teacher none --act-on-estimate --minutes 45", "--episodes 300"
    ),
    "stack_encoders": Experiment("stack_cube", _THROUGH_ENCODERS, "--episodes 300"),
    "stack_reward_only": Experiment("stack_cube", f"{_THROUGH_ENCODERS} --offset-loss 0", "--episodes 300"),
    "stack_ee_pose": Experiment(
        "stack_cube", f"{_OFFICIAL} --control-mode pd_ee_delta_pose {_BRIEF}", "--episodes 100"
    ),
    "stack_joints": Experiment(
        "stack_cube", f"{_OFFICIAL} --control-mode pd_joint_delta_pos {_BRIEF}", "--episodes 100"
    ),
    "stack_teacher_ppo": Experiment("stack_cube", f"{_OFFICIAL} --teacher ppo", "--episodes 300"),
    "stack_lift": Experiment("stack_cube", "--task lift --minutes 5", "--episodes 100"),
    "stack_place": Experiment("stack_cube", "--task place --minutes 5", "--episodes 100"),
}

QUICK = {
    "tactile_quick": Experiment("tactile_explorer", "--minutes 1.5 --eval-share 1", "--episodes 1000"),
    "clutter_quick": Experiment("cluttergen", "--minutes 1.5 --eval-share 1", "--episodes 200"),
    "stack_quick": Experiment("stack_cube", "--minutes 4 --eval-share 1", "--episodes 100"),
}
"""On the built-in objects and arm, so that they need no reference data."""
