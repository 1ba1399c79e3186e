"""`./run demo`: train all three projects briefly on the built-in objects and robot, and show what they learned."""

import datetime
import shlex
from pathlib import Path

import tyro
from tabulate import tabulate

from benchmarks import commands
from common.errors import UserError, notice, reporting_errors
from stack_cube.sim.vulkan import require_vulkan

# project: minutes of training, episodes of evaluation, and what to look at
_PLAN = {
    "tactile_explorer": (1.5, 200, "report.html, episodes.gif, touch_maps.png"),
    "cluttergen": (1.25, 50, "scenes.png"),
    "stack_cube": (2.5, 20, "episode_0.mp4, failure_map.png"),
}


def demo(out: Path | None = None) -> None:
    """Train all three projects briefly, and show what they learned.

    Args:
        out: A new folder for the runs. Default: one in runs/.
    """
    out = out or Path("runs") / f"demo-{datetime.datetime.now():%Y%m%d-%H%M%S}"
    plan, skipped = dict(_PLAN), None
    try:
        require_vulkan()
    except UserError as error:
        skipped = f"Skipped: {error}"
        notice(skipped)
        del plan["stack_cube"]
    rows = []
    for project, (minutes, episodes, images) in plan.items():
        folder = out / project
        commands.train(project, f"--preset fast --minutes {minutes} --eval-share 1 --eval-episodes {episodes}", folder)
        result = commands.evaluate(
            project, f"--episodes {episodes} --out {shlex.quote(str(folder / 'evaluation'))}", folder
        )
        rows.append([project, minutes, f"{result['success_rate']:.2f} of {episodes}", images])
    print(tabulate(rows, ["project", "minutes", "success", "in its evaluation/"]))
    print(f"\nAll of it is in {out.resolve()}. Each project's folder there has its curves.png.")
    if skipped:
        print(skipped)


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(demo)
