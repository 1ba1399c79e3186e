"""From two images to an estimate of where the objects are."""

from typing import Any

import torch
from torch import Tensor, nn

from common.errors import UserError
from stack_cube.assets.chain import Chain
from stack_cube.models.rig.keypoints import KeypointDetector
from stack_cube.models.rig.triangulation import Triangulation
from stack_cube.models.rig.verifier import Verifier
from stack_cube.task.rig import Rig, RigObjects


class Perception(nn.Module):
    """The rig's figures and the objects' are not among its weights."""

    def __init__(self, rig: Rig, chain: Chain, objects: RigObjects, image_size: int) -> None:
        super().__init__()
        if image_size % 8:
            raise UserError(f"--image-size is {image_size}; with --rig it must be a multiple of 8")
        self.image_size = image_size
        self.detectors: Any = nn.ModuleList(KeypointDetector(image_size) for _ in rig.cameras.both)
        self.triangulation = Triangulation(rig, chain, objects)
        self.verifier = Verifier()

    def detect(self, images: Tensor) -> Tensor:
        """Detections [B, 2, 4, 7] in bytes [B, 2, side, side, 3]."""
        return torch.stack([detector(images[:, view]) for view, detector in enumerate(self.detectors)], 1)
