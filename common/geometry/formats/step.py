"""STEP, tessellated by Open CASCADE through cascadio."""

import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

from common.geometry.formats import gltf
from common.geometry.model import CUT_SHORT, MeshError, Model

_TIMEOUT_S = 300

# Open CASCADE prints to standard output and can crash on a faulty file, so it gets a process of its own.
_CONVERT = """
import pathlib, sys
sys.modules['trimesh'] = None  # cascadio would import it, which takes longer than most parts do.
import cascadio
glb = cascadio.load(sys.stdin.buffer.read(), tol_linear=0.01, tol_angular=0.3, tol_relative=True, use_parallel=False)
pathlib.Path(sys.argv[1]).write_bytes(glb)
"""


def read(path: Path, content: bytes) -> Model:
    """Read one piece for each part of an assembly, in metres. STEP does not say which way is up."""
    if not importlib.util.find_spec("cascadio"):
        raise MeshError("is a STEP file, which needs the extra `step`; in the checkout, run pip install '.[step]'")
    start = content.find(b"ISO-10303-21", 0, 1000)
    if start >= 0 and b"END-ISO-10303-21" not in content:
        raise MeshError(CUT_SHORT)
    with tempfile.TemporaryDirectory() as folder:
        glb = Path(folder, "model.glb")
        command = [sys.executable, "-P", "-c", _CONVERT, str(glb)]
        try:
            subprocess.run(command, input=content[max(start, 0) :], capture_output=True, check=True, timeout=_TIMEOUT_S)
        except subprocess.TimeoutExpired as error:
            raise MeshError(f"takes more than {_TIMEOUT_S} s to tessellate; export it as STL") from error
        if not glb.stat().st_size:
            raise MeshError("has no solid or surface that can be read; export it again")
        return Model(gltf.read(path, glb.read_bytes()).pieces, 1.0)
