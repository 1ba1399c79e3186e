"""How fast `cluttergen.generate` writes scenes, how its memory behaves, and whether the scenes hold up."""

import json
import shlex
import tempfile
from pathlib import Path

import numpy as np
import tyro

from benchmarks import commands
from benchmarks.scene_check import is_stable
from common.cli.stdout import quiet_stdout
from common.errors import reporting_errors
from common.evaluation import wilson_interval
from common.storage.files import make_folder


def measure(
    objects: str = f"{commands.DATA}/clutter/ycb", count: int = 20_000, checked: int = 100, out: Path = commands.OUT
) -> None:
    """Generate scenes with the shipped policy, and print the figures.

    Args:
        objects: The folder of objects.
        count: Scenes to write. They are deleted afterwards.
        checked: Scenes, spread over the job, to judge again from the source files.
        out: Where clutter_generation.json goes.
    """
    command = f'cluttergen.generate --objects "{objects}" --count {count}'
    with tempfile.TemporaryDirectory(dir=make_folder(out)) as folder:
        memory = commands.watch_module(f"{command} --out {shlex.quote(folder)}")
        paths = sorted(Path(folder).glob("scene_*.json"))
        written = np.sort([path.stat().st_mtime for path in paths])
        with quiet_stdout(discard=True):
            verdicts = [is_stable(paths[index]) for index in np.linspace(0, count - 1, checked).astype(int)]
    shares = (0.1, 0.3, 0.5, 0.7, 0.9)
    result = {
        "command": f"python -m {command}",
        **commands.provenance(),
        "first_scene_s": written[0] - memory[0][0],
        "scenes_per_s": (count - 1) / (written[-1] - written[0]),
        "memory_mb_at_scene": {
            str(round(share * count)): round(np.interp(np.quantile(written, share), *np.transpose(memory)))
            for share in shares
        },
        "checked": checked,
        "stable_from_sources": sum(verdicts) / checked,
        "stable_ci95": wilson_interval(sum(verdicts), checked),
    }
    commands.keep_result(out / "clutter_generation.json", Path(objects).name, result)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(measure)
