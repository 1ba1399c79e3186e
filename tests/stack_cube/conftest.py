import pytest


@pytest.fixture(scope="session")
def official_urdf(reference_data):
    return reference_data / "so101/so101_new_calib.urdf"
