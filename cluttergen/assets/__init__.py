"""The objects and supports."""

from common.cli.stdout import quiet_stderr

with quiet_stderr():
    import pybullet  # noqa: F401
