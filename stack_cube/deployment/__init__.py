"""Running a policy outside the simulator."""

from stack_cube.deployment.controller import Controller

__all__ = ["Controller"]
