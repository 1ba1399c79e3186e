import pytest

from cluttergen.assets.preparation import load_pool
from cluttergen.config import TaskConfig


@pytest.fixture(scope="session")
def household():
    return {item.name: item for item in load_pool(TaskConfig())}
