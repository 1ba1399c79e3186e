"""Touch grids in colour."""

import numpy as np

from tactile_explorer.task.grid import CONTACT, FINGER, FINGER_ON_CONTACT, FREE

COLOURS = {
    "unknown": (246, 246, 243),
    "where the finger would touch": (214, 214, 206),
    "free": (110, 170, 225),
    "contact": (214, 74, 40),
    "finger": (20, 20, 20),
}


def touch_map(image: np.ndarray, contact_map: np.ndarray | None = None) -> np.ndarray:
    """An RGB image of one grid [cells, cells], over the true contact map if that is given."""
    rgb = np.full((*image.shape, 3), COLOURS["unknown"], np.uint8)
    if contact_map is not None:
        rgb[contact_map] = COLOURS["where the finger would touch"]
    rgb[image == FREE] = COLOURS["free"]
    rgb[image == CONTACT] = COLOURS["contact"]
    rgb[(image == FINGER) | (image == FINGER_ON_CONTACT)] = COLOURS["finger"]
    return rgb
