"""`python -m benchmarks.datasets`: how true the labels of `cluttergen.render` are, how fast it is, and its memory."""

import json
import os
import resource
import shlex
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from benchmarks import commands
from benchmarks.datasets.label_check import check_labels
from benchmarks.datasets.pybullet_peer import PyBulletRenderer
from common.cli.stdout import quiet_stdout
from common.errors import RunError, reporting_errors
from common.storage.files import make_folder

_VIEWS = 4
_SMALL = "--views 1 --width 160 --height 120"
"""For the memory's runs. What grows with the number of scenes does not depend on the images' size."""


def measure(
    objects: str = f"{commands.DATA}/clutter/ycb",
    scenes: int = 50,
    checked: int = 5,
    peer: int = 3,
    memory: tuple[int, ...] = (100, 1000),
    out: Path = commands.OUT,
) -> None:
    """Generate scenes of ten objects, render them in one process, and print the figures.

    Args:
        objects: The folder of objects. For the peer, it must be ten URDFs with their mass at their origin.
        scenes: Scenes to render at 640 × 480, with four views each. Our time is the whole command's.
        checked: Scenes whose labels are checked.
        peer: Scenes that PyBullet's renderer makes. Its time leaves out its start and the loading of objects.
        memory: The numbers of scenes at which the peak memory is measured, with the built-in objects.
        out: Where clutter_datasets.json goes.
    """
    result: dict[str, Any] = {"command": f'python -m benchmarks.datasets --objects "{objects}"'} | commands.provenance()
    with tempfile.TemporaryDirectory(dir=make_folder(out)) as name:
        folder = Path(name)

        def render(pool: str, count: int, flags: str, dataset: str) -> resource.struct_rusage:
            made, rendered = (shlex.quote(str(folder / each)) for each in ("scenes" if pool else "built_in", dataset))
            _usage(f"cluttergen.generate {pool} --count {count} --out {made} --num-workers 0")
            return _usage(f"cluttergen.render {made} --out {rendered} --num-workers 0 {flags}")

        # The first run on a machine compiles the renderer, and the first on a pool reads its meshes.
        render(f'--objects "{objects}"', 1, _SMALL, "warm")
        usage = render(f'--objects "{objects}"', scenes, f"--views {_VIEWS}", "dataset")
        ours_s = (usage.ru_utime + usage.ru_stime) / (scenes * _VIEWS)
        result |= {"images": scenes * _VIEWS, "cpu_s_per_image": ours_s, "peak_mb": usage.ru_maxrss // 1024}
        ious, errors_mm = np.transpose(check_labels(folder / "dataset", checked))
        result["labels"] = {"masks": len(ious), "least_iou": ious.min(), "largest_depth_error_mm": errors_mm.max()}
        if peer:
            with quiet_stdout(discard=True):
                renderer, started = PyBulletRenderer(folder / "scenes", folder / "dataset"), time.process_time()
                for number in range(peer):
                    renderer.write_scene(number, folder / "peer")
            peer_s = (time.process_time() - started) / (peer * _VIEWS)
            result["pybullet"] = {"images": peer * _VIEWS, "cpu_s_per_image": peer_s, "ratio": peer_s / ours_s}
        peaks = {count: render("", count, _SMALL, f"small_{count}").ru_maxrss // 1024 for count in sorted(memory)}
        result["peak_mb_by_scenes"] = {"flags": _SMALL, **{str(count): peak for count, peak in peaks.items()}}
    commands.keep_result(out / "clutter_datasets.json", Path(objects).name, result)
    print(json.dumps(result, indent=1))


def _usage(command: str) -> resource.struct_rusage:
    """Run `python -m COMMAND`, and return the CPU time and the peak memory that it took."""
    with subprocess.Popen(commands.module_arguments(command), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RunError(f"python -m {command} failed")
    return usage


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(measure)
