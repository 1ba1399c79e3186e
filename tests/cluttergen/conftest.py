import pytest

from cluttergen.config import TaskConfig
from cluttergen.preparation import load_pool


@pytest.fixture(scope="session")
def household():
    return {item.name: item for item in load_pool(TaskConfig())}
