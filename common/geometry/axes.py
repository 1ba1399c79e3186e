"""Turning a file's up axis into ours, which is z."""

import numpy as np

Z_UP_FROM = {
    "x": np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]], float),
    "y": np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]], float),
    "z": np.eye(4),
}
"""Transforms [4, 4] that also keep what COLLADA and glTF define as the front."""
