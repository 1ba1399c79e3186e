import os

import pytest

from common.errors import UserError
from stack_cube.vulkan import require_vulkan


@pytest.fixture(scope="session")
def vulkan():
    try:
        require_vulkan()
    except UserError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def official_urdf(reference_data):
    return reference_data / "so101/so101_new_calib.urdf"
