"""The joint positions that a user gives, in `--support-joints` or in a scene file."""

import math
from collections.abc import Sequence

from cluttergen.assets.sources import joint_positions
from common.errors import UserError
from common.geometry.urdf import Urdf

_ROUNDING = 0.005
"""A value this far past a limit, as 1.571 is past π / 2, means the limit."""


def parse_joints(words: Sequence[str]) -> dict[str, float]:
    values = {}
    for word in words:
        name, _, value = word.rpartition("=")
        try:
            values[name] = float(value)
        except ValueError:
            values[name] = math.nan
        if not name or not math.isfinite(values[name]):
            raise UserError(f"--support-joints has {word}; give NAME=VALUE, in radians or metres, as in joint_0=1.5")
    return values


def joint_ranges(urdf: Urdf, scale: float) -> dict[str, tuple[float, float]]:
    """The joints that can be set, with their limits in radians or in metres at that scale."""
    ranges = {}
    for joint in urdf.joints:
        if joint.type in ("revolute", "prismatic", "continuous") and not joint.mimic:
            travel, limits = scale if joint.type == "prismatic" else 1.0, (joint.limit.lower, joint.limit.upper)
            lower, upper = (-math.inf, math.inf) if joint.type == "continuous" else sorted(limits)
            ranges[joint.name] = lower * travel, upper * travel
    return ranges


def checked_joints(urdf: Urdf, scale: float, given: dict[str, float], where: str) -> dict[str, float]:
    """`given`, with each joint that it leaves out and that cannot be at 0: one with limits, or one that mimics."""
    ranges = joint_ranges(urdf, scale)
    if unknown := given.keys() - {joint.name for joint in urdf.joints if joint.type != "fixed"}:
        cure = f"choose among {describe_joints(ranges)}" if ranges else "remove it"
        raise UserError(f"{where} sets the joint {min(unknown)!r}, which is no moving joint of {urdf.path}; {cure}")
    nearest_zero = {name: min(max(0.0, lower), upper) for name, (lower, upper) in ranges.items()}
    positions = joint_positions(urdf, scale, nearest_zero | within_limits(urdf, scale, given, where))
    return {name: position for name, position in positions.items() if position} | given


def within_limits(urdf: Urdf, scale: float, wanted: dict[str, float], where: str) -> dict[str, float]:
    """Those of `wanted` that the URDF has. `where` says where the user gave them."""
    chosen = {}
    for name, (lower, upper) in joint_ranges(urdf, scale).items():
        if name in wanted:
            chosen[name] = min(max(wanted[name], lower), upper)
            if abs(chosen[name] - wanted[name]) > _ROUNDING:
                raise UserError(
                    f"the joint {name} of {urdf.path} goes from {lower:.3g} to {upper:.3g}, in radians or metres; "
                    f"change its value of {wanted[name]:g} in {where}"
                )
    return chosen


def describe_joints(ranges: dict[str, tuple[float, float]]) -> str:
    return ", ".join(f"{name} ({lower:.3g} to {upper:.3g})" for name, (lower, upper) in ranges.items())
