import gc

import pytest


@pytest.fixture(scope="session")
def official_urdf(reference_data):
    return reference_data / "so101/so101_new_calib.urdf"


@pytest.fixture(autouse=True)
def quick_garbage_collection():
    """ManiSkill collects garbage whenever it builds or closes an env, which is slow with every library loaded."""
    gc.freeze()
    yield
    gc.unfreeze()
