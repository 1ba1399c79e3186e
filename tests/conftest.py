import gc
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from common.errors import UserError
from common.logs.run_log import RunLog
from stack_cube.sim.vulkan import require_vulkan
from stack_cube.task.base import TASKS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C would then wait in vain.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """With every library loaded, each full garbage collection takes a third of a second. This exempts their objects."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TABLETOP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def seeded_and_single_threaded():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    # A run turns this on for its process, and Hypothesis then refuses to draw floats.
    torch.set_flush_denormal(False)


@pytest.fixture(autouse=True)
def own_tasks_forgotten():
    """Tests load the examples' tasks under several module names, which one process's registry would refuse."""
    yield
    for name, task in list(TASKS._variants.items()):
        if not task.__module__.startswith("stack_cube."):
            del TASKS._variants[name]
            sys.modules.pop(task.__module__, None)


@pytest.fixture(scope="session")
def reference_data():
    if not os.environ.get("TABLETOP_REFERENCE_DATA"):
        pytest.skip("TABLETOP_REFERENCE_DATA does not name a folder with the papers' data")
    return Path(os.environ["TABLETOP_REFERENCE_DATA"])


@pytest.fixture(scope="session")
def vulkan():
    try:
        require_vulkan()
    except UserError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def no_curves(monkeypatch):
    """Drawing them takes longer than a tiny run."""
    monkeypatch.setattr(RunLog, "plot", lambda log: None)


@pytest.fixture
def mistake(capfd):
    """Runs a command's `main`, requires it to end as a user's mistake does, and returns its message."""

    def run(main, *argv):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in argv])
        lines = [line for line in capfd.readouterr().err.splitlines() if not line.startswith("Using --preset")]
        assert stop.value.code == 2
        assert lines[-1].startswith("error: ")
        assert not any("Traceback" in line for line in lines)
        return lines[-1]

    return run
