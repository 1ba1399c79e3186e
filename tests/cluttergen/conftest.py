import numpy as np
import pytest

from cluttergen.assets.preparation import load_pool
from cluttergen.config import TaskConfig
from cluttergen.generation import generator


@pytest.fixture(scope="session")
def household():
    return {item.name: item for item in load_pool(TaskConfig())}


@pytest.fixture
def scenes_of(tmp_path, monkeypatch):
    """Runs `generate` on the pool in `tmp_path`, with a baseline and no previews, and returns its folder."""
    monkeypatch.setattr(generator, "render_scene", lambda scene: np.zeros((2, 2, 3), np.uint8))
    quick = {"objects": tmp_path / "pool", "out": tmp_path / "out", "count": 1, "num_objects": 1}
    return lambda **settings: generator.generate(**quick | {"policy": "rrs", "num_workers": 0} | settings)
