"""Live windows."""

import os
import sys

import numpy as np

from common.errors import UserError


def require_display(option: str) -> None:
    """PyBullet ends the process when it cannot open a window, so ask first."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise UserError(f"{option} needs a display, and there is none; drop it, or run on a desktop")


class ImageWindow:
    """Shows the latest of a series of RGB images."""

    def __init__(self, option: str) -> None:
        require_display(option)
        from matplotlib import pyplot

        self._figure, axes = pyplot.subplots()
        axes.set_axis_off()
        self._image = axes.imshow(np.zeros((1, 1, 3), np.uint8))
        pyplot.show(block=False)

    def show(self, image: np.ndarray) -> None:
        self._image.set_data(image)
        self._figure.canvas.draw_idle()
        self._figure.canvas.flush_events()
