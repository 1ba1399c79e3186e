"""The objects and supports."""

from common.sim.bullet import hiding_banner

with hiding_banner():
    import pybullet  # noqa: F401
