"""`python -m benchmarks.datasets`: how true the labels of `cluttergen.render` are, how fast it is, and its memory."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import tyro

from benchmarks import commands
from benchmarks.datasets.label_check import check_labels
from common.errors import RunError, reporting_errors
from common.storage.files import make_folder

_VIEWS = 4
_SMALL = "--views 1 --width 160 --height 120"
"""For the memory's runs. What grows with the number of scenes does not depend on the images' size."""
_DISTINCT = 16
"""Those runs repeat so many scenes. Each copy gets its own room and camera."""


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: int


def measure(
    objects: str = f"{commands.DATA}/clutter/ycb",
    scenes: int = 50,
    checked: int = 5,
    memory: tuple[int, ...] = (40, 200),
    out: Path = commands.OUT,
) -> None:
    """Generate scenes of ten objects, render them in one process, and print the figures.

    Args:
        objects: The folder of objects.
        scenes: Scenes to render at 640 × 480, with four views each. The time is the whole command's.
        checked: Scenes whose labels are checked.
        memory: The numbers of scenes at which the peak memory is measured, with five built-in objects in each.
        out: Where clutter_datasets.json goes.
    """
    result: dict[str, Any] = {"command": f'python -m benchmarks.datasets --objects "{objects}"'} | commands.provenance()
    with tempfile.TemporaryDirectory(dir=make_folder(out)) as name:
        folder = Path(name)

        def generate(flags: str) -> None:
            _cost(f"cluttergen.generate {flags} --num-workers 0", folder / "scenes")

        def render(flags: str, dataset: str) -> Cost:
            source = shlex.quote(str(folder / "scenes"))
            return _cost(f"cluttergen.render {source} --num-workers 0 {flags}", folder / dataset)

        # The first run on a machine compiles the renderer, and the first on a pool reads its meshes.
        generate(f'--objects "{objects}" --count 1')
        render(_SMALL, "warm")
        generate(f'--objects "{objects}" --count {scenes}')
        cost = render(f"--views {_VIEWS}", "dataset")
        result |= {
            "images": scenes * _VIEWS,
            "cpu_s_per_image": cost.cpu_s / (scenes * _VIEWS),
            "peak_mb": cost.peak_mb,
        }
        ious, errors_mm, pixels, pixels_off = np.transpose(check_labels(folder / "dataset", checked))
        result["labels"] = {"masks": len(ious), "least_iou": ious.min(), "largest_depth_error_mm": errors_mm.max()}
        result["labels"] |= {"visible_pixels": int(pixels.sum()), "over_2_mm_off": int(pixels_off.sum())}

        shutil.rmtree(folder / "scenes")
        generate(f"--count {_DISTINCT} --num-objects 5")
        result["peak_mb_by_scenes"] = peaks = dict[str, Any](flags=_SMALL)
        for count in sorted(memory):
            for number in range(_DISTINCT, count):
                shutil.copy(*(folder / f"scenes/scene_{each:06d}.json" for each in (number % _DISTINCT, number)))
            peaks[str(count)] = render(_SMALL, f"small_{count}").peak_mb
    commands.keep_result(out / "clutter_datasets.json", Path(objects).name, result)
    print(json.dumps(result, indent=1))


def _cost(command: str, out: Path) -> Cost:
    """Run `python -m COMMAND --out OUT`. Its memory is sampled, since the kernel's peak would begin at our own."""
    command, peak_mb, before = f"{command} --out {shlex.quote(str(out))}", 0.0, os.times()
    with subprocess.Popen(commands.module_arguments(command), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak_mb = max(peak_mb, psutil.Process(process.pid).memory_info().rss / 1e6)
            time.sleep(0.1)
    if process.returncode:
        raise RunError(f"python -m {command} ended with status {process.returncode}")
    after = os.times()
    return Cost(
        after.children_user + after.children_system - before.children_user - before.children_system, round(peak_mb)
    )


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(measure)
