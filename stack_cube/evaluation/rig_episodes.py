"""Attempts of a rig's policy, as a report."""

from torch import Tensor

from common.evaluation import Report, rows_from_columns


def rig_report(outcomes: dict[str, Tensor]) -> Report:
    success = outcomes["success"]
    columns = {"success": success, "steps": outcomes["length"].long()}
    columns |= {name: outcomes[name] for name in ("grasped", "said_done", "off_centre_m", "at_torque_limit_s")}
    columns |= dict(zip(("red_x_m", "red_y_m", "green_x_m", "green_y_m"), outcomes["start_m"].T, strict=True))
    figures = {
        "mean_steps": outcomes["length"].double().mean().item(),
        "grasp_rate": outcomes["grasped"].double().mean().item(),
        "wrongly_done_rate": (outcomes["said_done"] & ~success).double().mean().item(),
        "mean_off_centre_mm": 1000 * outcomes["off_centre_m"][success].mean().item() if success.any() else None,
        "longest_at_torque_limit_s": outcomes["at_torque_limit_s"].max().item(),
    }
    return Report(rows_from_columns(columns), figures)
