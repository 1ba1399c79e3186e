"""A network that finds the objects and the fingertips in one camera's image."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from common.model import channels_last
from stack_cube.assets.chain import register_constants

KEYPOINTS = 4
"""The object's origin, the target's, the fixed fingertip and the moving one."""
PLACE, SIZE, YAW, SPREAD, CONFIDENCE, DETECTION_SIZE = slice(0, 2), 2, slice(3, 5), 5, 6, 7
"""A detection is a label's five values, then the log of the expected error of its place, and its probability."""

_STRIDE, _STEM, _WIDTH = 8, 24, 40
_NEIGHBOURHOOD_CELLS = 1.5
OPPONENT_COLOURS = ((0.5, 2.0, 1.0), (0.5, -2.0, 1.0), (0.5, 0.0, -2.0))


class KeypointDetector(nn.Module):
    """Each cell of a coarse grid scores each keypoint and regresses its values, as in CenterNet (Zhou et al., 2019)."""

    centres: Tensor
    neighbours: Tensor
    opponents: Tensor

    def __init__(self, image_size: int) -> None:
        super().__init__()
        self._cells = image_size // _STRIDE
        line = (2 * torch.arange(self._cells) + 1) / self._cells - 1
        register_constants(self, centres=torch.cartesian_prod(line, line).flip(1).tolist(), opponents=OPPONENT_COLOURS)
        register_constants(
            self, neighbours=(self._cells_from(self.centres[None])[0].amax(2) < _NEIGHBOURHOOD_CELLS).tolist()
        )
        self.patches = nn.Linear(4 * 4 * 3, _STEM)
        self.reduce = convolution(_STEM, _WIDTH, 4, stride=2, padding=1)
        self.position = nn.Linear(2, _WIDTH)
        self.blocks = nn.ModuleList(convolution(_WIDTH, _WIDTH, 3, padding=gap, dilation=gap) for gap in (1, 2))
        self.head = nn.Sequential(nn.Linear(_WIDTH, 64), nn.ReLU(), nn.Linear(64, KEYPOINTS * DETECTION_SIZE))
        self.absent = nn.Parameter(torch.full((KEYPOINTS, 1), 3.0))
        """The score against which a keypoint is taken to be hidden, absent or outside the image."""

    def forward(self, images: Tensor) -> Tensor:
        """Detections [B, 4, 7] in uint8 images [B, side, side, 3]."""
        return self._detect(*self._grids(images))

    def candidates(self, images: Tensor, middles: Tensor, radii: Tensor, count: int) -> Tensor:
        """The `count` best detections [B, 4, count, 7] of each keypoint within `radii` [B, 4] of `middles` [B, 4, 2].

        Each has the confidence that it would have if the others were not there.
        """
        scores, values = self._grids(images)
        (cells, absent), peaks = scores.split([self._cells**2, 1], 2), []
        is_far = self._cells_from(middles).norm(dim=3) > (radii[..., None] * self._cells / 2).clamp(min=1.0)
        cells = cells - 1e3 * is_far
        for _ in range(count):
            around = 1e3 * self.neighbours[cells.argmax(2)]
            peaks.append(cells + around - 1e3)
            cells = cells - around
        alone = torch.cat([torch.cat(peaks, 1), absent.repeat(1, count, 1)], 2).log_softmax(2)
        return self._detect(alone, values.repeat(1, count, 1, 1)).unflatten(1, (count, KEYPOINTS)).transpose(1, 2)

    def losses(self, images: Tensor, labels: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """The losses against labels [B, 4, 5], and the detections that `forward` would give.

        Last come the places [B, 2, 2, 2] of each object's nearest find, and of the best find that is something else.
        """
        scores, values = self._grids(images)
        inside = labels[..., PLACE].abs().amax(2) < 1
        gaps = self._cells_from(labels[..., PLACE])
        target = (1 - gaps).clamp(min=0).prod(3) * inside[..., None]
        target = torch.cat([target / target.sum(2, keepdim=True).clamp(min=1e-6), ~inside[..., None]], 2)
        found = self._pool(scores.detach(), values, gaps)
        error = (found - functional.pad(labels, (0, 1))) * inside[..., None]
        error_cells = error[..., PLACE].abs().mean(2) * self._cells / 2
        spread = found[..., SPREAD]
        losses = {
            "heatmap": -(target * scores).sum(2).mean(),
            "place": error_cells.mean(),
            "spread": (inside * (error_cells.detach().clamp(min=0.01) * (2 - spread).exp() + spread)).mean(),
            "size": error[:, :2, SIZE].abs().mean(),
            "yaw": error[:, :2, YAW].square().mean(),
        }
        scores, values = scores.detach(), values.detach()
        own_cells = (labels[..., SIZE].exp() * self._cells / 16).clamp(_NEIGHBOURHOOD_CELLS, 3.0)
        is_own = functional.pad((gaps.amax(3) < own_cells[..., None]) & inside[..., None], (0, 1))
        wrong = self._detect(scores - 1e3 * is_own, values)
        return losses, self._detect(scores, values), torch.stack([found.detach(), wrong[..., :-1]], 2)[:, :2, :, PLACE]

    def _grids(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probabilities [B, 4, cells + 1], of which the last is for outside, and values [B, 4, cells, 6]."""
        side = 2 * self._cells
        patches = log_colours(images.reshape(-1, side, 4, side, 12).transpose(2, 3).flatten(3).float())
        # The layer reads opponent colours. Mixing its weights is far cheaper than mixing every pixel.
        weights = (self.patches.weight.unflatten(1, (-1, 3)) @ self.opponents.T).flatten(1)
        grid = self.reduce(functional.linear(patches, weights, self.patches.bias).relu_().permute(0, 3, 1, 2))
        grid = grid + self.position(self.centres).view(1, self._cells, self._cells, -1).permute(0, 3, 1, 2)
        for block in self.blocks:
            grid = grid + block(grid)
        outputs = self.head(grid.permute(0, 2, 3, 1).flatten(1, 2)).unflatten(2, (KEYPOINTS, -1)).transpose(1, 2)
        scores = torch.cat([3 * outputs[..., -1], self.absent.expand(len(outputs), -1, -1)], 2).log_softmax(2)
        return scores, torch.cat([self.centres + outputs[..., PLACE] * 2 / self._cells, outputs[..., 2:-1]], 3)

    def _detect(self, scores: Tensor, values: Tensor) -> Tensor:
        gaps = self._cells_from(self.centres[scores[..., :-1].argmax(2)])
        confidence = (scores[..., :-1].exp() * (gaps.amax(3) < _NEIGHBOURHOOD_CELLS)).sum(2, keepdim=True)
        return torch.cat([self._pool(scores, values, gaps), confidence], 2)

    def _cells_from(self, places: Tensor) -> Tensor:
        return (self.centres - places[:, :, None]).abs() * self._cells / 2

    def _pool(self, scores: Tensor, values: Tensor, gaps: Tensor) -> Tensor:
        """Average the values of the nearby cells alone, so that a look-alike elsewhere cannot drag the keypoint."""
        weights = (scores[..., :-1] - 1e4 * (gaps.amax(3) >= _NEIGHBOURHOOD_CELLS)).softmax(2)
        return (weights[..., None] * values).sum(2)


def log_colours(levels: Tensor) -> Tensor:
    """In logarithms, exposure and white balance only add constants, and a thing keeps its colour in a shadow."""
    return (levels + 16).div_(110).log_()


def convolution(inputs: int, outputs: int, kernel: int, **options: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, bias=False, **options)  # type: ignore[arg-type]
    return channels_last(nn.Sequential(convolution, nn.BatchNorm2d(outputs, momentum=0.03), nn.ReLU(inplace=True)))
