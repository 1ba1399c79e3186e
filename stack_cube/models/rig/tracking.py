"""Which of the things in view are the task's objects, and whether they have ended where the task wants them.

The detector proposes candidates, and has learned to pass over most look-alikes. A vividly coloured cube must also show
a cube's outline and size. An object is identified once both cameras have seen it so, or for other shapes the wrist's
alone if it is hidden from the fixed one. From then on each camera searches only near where the object was, so a
look-alike elsewhere cannot take its place.
"""

from typing import NamedTuple

import numpy as np
import torch
import trimesh
from torch import Tensor, nn
from torch.nn import functional

from stack_cube.assets.chain import register_constants
from stack_cube.assets.object_model import ObjectModel
from stack_cube.assets.shades import hue_range_deg, is_vivid
from stack_cube.models.rig.keypoints import CONFIDENCE, PLACE, SIZE
from stack_cube.models.rig.outlines import KnownObject, OutlineFitter
from stack_cube.task.rig import Rig, RigObjects

BASE, WRIST = 0, 1
CANDIDATES = 3

# Outline errors. In the rehearsal a cube's is 0.02 to 0.05 from either camera. A bottle cap's is over 0.04 from the
# fixed camera and over 0.06 from the wrist. A square of paper fits from above, but is over 0.11 from the fixed camera.
_CERTAIN, _PLAUSIBLE, _GOOD_FROM_WRIST, _BOTH_TOGETHER, _UNCLEAR = 0.034, 0.1, 0.045, 0.1, 0.07
_SCALES, _CERTAIN_SCALES = (0.62, 1.55), (0.75, 1.25)
"""A lens that is 8° off makes a thing seem a fifth too large or small, so a doubtful size needs both cameras."""
_SURE_FROM_WRIST = 0.85
"""The confidence with which the detector must find an object whose outline is not checked."""
_HUE_ERROR_DEG, _LOST_STEPS = 12, 10
_BLANK_LEVELS = 8
_SEARCH_RADII, _FIRST_SEARCH_RADII = 1.5, 2.4
"""How far from where an object should be it is looked for, in radii of its bounding sphere."""


class CameraFrames(NamedTuple):
    poses: Tensor
    """`base_from_camera` [camera, 4, 4]."""
    projections: Tensor
    """[camera, 4, 3]: from a point in the base's frame to its u and v times its depth, and its depth."""


class Known(NamedTuple):
    """Each is [object]. An object that the task does not need passes every check."""

    plausible: Tensor
    """Whether it is worth a look from the wrist."""
    located: Tensor
    """Whether a camera has seen something that could be it."""
    identified: Tensor
    in_view: Tensor


class Tracks(NamedTuple):
    """All zeros when nothing is known. Those with two axes are [camera, object]."""

    identified: Tensor
    centres_m: Tensor
    """[object, 3]."""
    offsets: Tensor
    """[object, 2]: from where the rig file projects each centre in the fixed camera, to where that camera sees it."""
    passed_over: Tensor
    """[object, 3]: a circle in the fixed camera's image, as u, v and radius, that a close look did not confirm."""
    misfit_steps: Tensor
    """[object]: since its outline last fitted in either camera."""
    last_fits: Tensor
    best_fits: Tensor
    """One minus the outline error: in the last step, and the best that has held for two steps."""
    seen: Tensor
    unseen_steps: Tensor
    blank_steps: Tensor
    """[camera]: for how long its image has been of one colour."""

    @property
    def plausible(self) -> Tensor:
        """[object]: whether the fixed camera has seen something that could be it."""
        return 1 - self.best_fits[BASE] < _PLAUSIBLE

    @property
    def in_view(self) -> Tensor:
        """[object]: whether a camera sees it. The first must keep its shape too; the others may be half hidden."""
        is_seen = self.unseen_steps.amin(0) < _LOST_STEPS
        return torch.cat([is_seen[:1] & (self.misfit_steps[:1] < 3 * _LOST_STEPS), is_seen[1:]])

    @property
    def covered(self) -> Tensor:
        return self.blank_steps >= _LOST_STEPS


class Tracker(nn.Module):
    """For one arm. The first object is the one that the arm moves."""

    mounts: Tensor
    lenses: Tensor
    resting_m: Tensor
    reach_m: Tensor
    is_base: Tensor
    others: Tensor
    ranks: Tensor
    radii_m: Tensor
    sides_m: Tensor
    has_outline: Tensor
    is_needed: Tensor

    def __init__(self, rig: Rig, objects: RigObjects) -> None:
        super().__init__()
        self._objects, self._keys, count = objects, [camera.key for camera in rig.cameras.both], len(objects.both)
        self._outlined = [model.is_cube and is_vivid(model.colour) for model in objects.both]
        self.shapes = (count,), (count, 3), (count, 2), (count, 3), (count,), *[(2, count)] * 4, (2,)
        self.fitter = OutlineFitter([_as_cube(model) for model in objects.both])
        register_constants(
            self,
            mounts=[view.pose for view in rig.cameras.views],
            lenses=[(view.half_height, view.half_height, 1) for view in rig.cameras.views],
            resting_m=[model.thickness_m / 2 for model in objects.both],
            radii_m=[np.hypot(model.radius_m, model.height_m / 2) for model in objects.both],
            sides_m=[np.sqrt(2) * model.radius_m for model in objects.both],
            has_outline=self._outlined,
            is_needed=(True, objects.needs_target),
            reach_m=(rig.limits.lower_m[:2], rig.limits.upper_m[:2]),
            is_base=(1, 0),
            others=(1 - torch.eye(count)).repeat_interleave(CANDIDATES, 1).tolist(),
            ranks=range(CANDIDATES),
        )

    def cameras(self, hand: Tensor) -> CameraFrames:
        poses = torch.stack([self.mounts[BASE], hand @ self.mounts[WRIST]])
        axes = poses[:, :3, :3] / self.lenses[:, None]
        return CameraFrames(poses, torch.cat([axes, -poses[:, None, :3, 3] @ axes], 1))

    def search_areas(self, tracks: Tracks, cameras: CameraFrames) -> tuple[Tensor, Tensor]:
        """The middles [camera, object, 2] and radii of the circles in each image where the objects can be."""
        middles, radii = self._expected(tracks, cameras)
        # The fixed camera searches its whole image at first, and the wrist's near what that has found.
        first_search = radii * _FIRST_SEARCH_RADII + 9 * (self.is_base[:, None] + self._may_be_hidden(tracks))
        return middles, torch.where(tracks.identified > 0, radii * _SEARCH_RADII, first_search)

    def forward(
        self, tracks: Tracks, images: Tensor, cameras: CameraFrames, candidates: Tensor
    ) -> tuple[Tracks, Tensor]:
        """Choose among `candidates` [camera, object, candidate, 7]. One that is not trusted gets no confidence."""
        images = images.permute(0, 3, 1, 2).float()
        middles, radii = self._expected(tracks, cameras)
        distances = (candidates[..., PLACE] - middles[:, :, None]).norm(dim=3) / radii[..., None]
        errors, is_seen = self._outline_errors(tracks, images, cameras, candidates)
        chosen = self._costs(tracks, candidates, errors, distances, is_seen).argmin(2, keepdim=True)
        error, distance, is_seen = (part.gather(2, chosen)[..., 0] for part in (errors, distances, is_seen.float()))
        detections = candidates.gather(2, chosen[..., None].expand(-1, -1, -1, candidates.shape[3]))[:, :, 0]
        identified, is_base = tracks.identified > 0, self.is_base[:, None] > 0
        is_likely = is_base & (error < _PLAUSIBLE) | ~is_base & ((error < _UNCLEAR) | (distance < 1.2))
        by_base = torch.where(self._may_be_hidden(tracks), _UNCLEAR, 1.0)
        is_trusted = identified | (is_seen > 0) & is_likely
        confidence = detections[..., CONFIDENCE] * is_trusted

        # What was known belongs to another thing if the fixed camera's choice has jumped.
        kept = identified | ~is_trusted[BASE] | (distance[BASE] < 1)
        fits = (1 - error) * is_trusted
        best_fits = (tracks.best_fits * kept).maximum(fits.minimum(tracks.last_fits * kept))
        seen = (tracks.seen * kept).maximum(is_seen * (is_base | is_trusted))
        has_shape = _has_shape((1 - best_fits[BASE]).minimum(by_base), 1 - best_fits[WRIST])
        coarse = functional.avg_pool2d(images, 10).flatten(2)
        tracks = tracks._replace(
            identified=(identified | has_shape & (seen[WRIST] > 0)).float(),
            misfit_steps=(tracks.misfit_steps + 1) * (1 - fits.amax(0) >= _PLAUSIBLE) * self.has_outline,
            last_fits=fits,
            best_fits=best_fits,
            seen=seen,
            unseen_steps=(tracks.unseen_steps + 1) * (confidence <= 0.5),
            blank_steps=(tracks.blank_steps + 1) * ((coarse.amax(2) - coarse.amin(2)).amax(1) < _BLANK_LEVELS),
        )
        return tracks, torch.cat([detections[..., :CONFIDENCE], confidence[..., None]], 2)

    def locate(self, tracks: Tracks, cameras: CameraFrames, detections: Tensor, centres_m: Tensor) -> Tracks:
        """Keep the `centres_m` triangulated from the chosen `detections`. A thing out of reach is no object."""
        is_found = (tracks.unseen_steps == 0)[..., None]
        tracks = tracks._replace(centres_m=torch.where(is_found.any(0), centres_m, tracks.centres_m))
        in_reach = self._beyond_reach_m(tracks.centres_m) < 0.005
        seen = torch.stack([tracks.seen[BASE], tracks.seen[WRIST] * in_reach])
        tracks = tracks._replace(identified=tracks.identified * in_reach, seen=seen)
        misses = detections[BASE, :, PLACE] - self._expected(tracks, cameras)[0][BASE]
        # Once an object is identified its offset changes slowly, so that one wrong detection cannot move the search.
        gains = (1 - 0.7 * tracks.identified[:, None]) * is_found[BASE]
        return tracks._replace(offsets=tracks.offsets + gains * misses)

    def known(self, tracks: Tracks) -> Known:
        located = tracks.plausible | (tracks.seen[WRIST] > 0)
        checks = tracks.plausible | (self.has_outline == 0), located, tracks.identified > 0, tracks.in_view
        return Known(*(check | (self.is_needed == 0) for check in checks))

    def pass_over(self, tracks: Tracks, cameras: CameraFrames, now: Tensor) -> Tracks:
        """If `now`, prefer another candidate for the first object that is not identified."""
        middles, radii = self._expected(tracks, cameras)
        circles, missing = torch.cat([middles[BASE], radii[BASE, :, None]], 1), 1 - tracks.identified
        is_first = now & (missing * missing.cumsum(0) == 1)
        return tracks._replace(passed_over=torch.where(is_first[:, None], circles, tracks.passed_over))

    def confirms(self, tracks: Tracks, cameras: CameraFrames, detections: Tensor, offset_m: Tensor) -> Tensor:
        """Whether the images show the first object, still of its own shape, at `offset_m` from the second's centre."""
        places, radii = self._project(torch.stack([tracks.centres_m[1] + offset_m, tracks.centres_m[1]]), cameras)
        misses = detections[:, :2, PLACE] - places
        # The fixed camera's own error is the same for both objects. The wrist's may not see the lower one.
        by_base, by_wrist = (misses[BASE, 0] - misses[BASE, 1]).norm(), misses[WRIST, 0].norm()
        is_found, has_shape = tracks.unseen_steps == 0, tracks.misfit_steps[0] < _LOST_STEPS
        confirmed = self.known(tracks).identified.all() & has_shape & is_found[WRIST, 0] & (by_wrist < radii[WRIST, 0])
        # Other targets can hide the object from the fixed camera, as a bowl does, or be hidden by it, as a mark is.
        if self._outlined[1] and self._objects.needs_target:
            confirmed = confirmed & is_found[BASE].all() & (by_base < 0.6 * radii[BASE, 0])
        return confirmed

    def problem(self, tracks: Tracks) -> str | None:
        """What the cameras do not show, and its cure."""
        for key, covered in zip(self._keys, tracks.covered.tolist(), strict=True):
            if covered:
                return f"the camera {key!r} shows a blank image; uncover it, and light the desk"
        problems, known = [], self.known(tracks)
        for index, name in enumerate(model.label for model in self._objects.both):
            (by_base, by_wrist), (base, wrist) = tracks.seen[:, index].tolist(), self._keys
            if known.identified[index]:
                continue
            if not by_base:
                problems.append(f"the camera {base!r} sees no {name}")
            elif not tracks.plausible[index] or by_wrist:
                problems.append(f"the cameras see no {name}, only its colour in another size, shape or place")
            elif known.plausible.all():
                problems.append(f"the camera {wrist!r} sees no {name}")
        cure = "lay each object in front of the arm, in view of both cameras and clear of other things"
        return f"{', and '.join(problems)}; {cure}" if problems else None

    def _costs(self, tracks: Tracks, candidates: Tensor, errors: Tensor, distances: Tensor, is_seen: Tensor) -> Tensor:
        """The best-fitting candidate is cheapest until the object is identified, and the nearest one from then on."""
        middles, radii = tracks.passed_over[:, None, :2], tracks.passed_over[:, 2:]
        passed_over = (candidates[BASE, ..., PLACE] - middles).norm(dim=2) < radii
        # The fixed camera prefers what it chose before. The wrist's must pick the thing that the fixed one has chosen.
        by_base = torch.where(errors < _PLAUSIBLE, errors, 0.3) + 0.008 * distances.clamp(max=1.0) + 0.1 * passed_over
        by_wrist = errors.clamp(max=_PLAUSIBLE) + 0.03 * distances
        searching = torch.stack([by_base[BASE], by_wrist[WRIST]]) + ~is_seen
        following = distances.clamp(max=2.0) + 0.3 * self.ranks + 3 * (candidates[..., CONFIDENCE] < 0.5)
        return torch.where(tracks.identified[:, None] > 0, following, searching)

    def _may_be_hidden(self, tracks: Tracks) -> Tensor:
        """[object]. A cube must be seen from the side too, since from above a square of paper has its outline."""
        return ~tracks.plausible & (self.has_outline == 0)

    def _beyond_reach_m(self, centres_m: Tensor) -> Tensor:
        return (centres_m[..., :2] - centres_m[..., :2].clamp(*self.reach_m)).abs().amax(-1)

    def _project(self, centres_m: Tensor, cameras: CameraFrames) -> tuple[Tensor, Tensor]:
        """The places [camera, object, 2] and the radii of the objects' bounding spheres in each image."""
        points = functional.pad(centres_m, (0, 1), value=1.0) @ cameras.projections
        depths = points[..., 2].clamp(min=0.03)
        return points[..., :2] / depths[..., None], self.radii_m / depths / self.lenses[:, :1]

    def _expected(self, tracks: Tracks, cameras: CameraFrames) -> tuple[Tensor, Tensor]:
        places, radii = self._project(tracks.centres_m, cameras)
        return places + self.is_base[:, None, None] * tracks.offsets, radii

    def _outline_errors(
        self, tracks: Tracks, images: Tensor, cameras: CameraFrames, candidates: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each candidate's error, which is 1 if it cannot be the object, and whether it even has its colour."""
        places, eyes = candidates[..., PLACE], cameras.poses[:, None, None, :3, 3]
        local = functional.pad(places, (0, 1), value=1.0) * self.lenses[:, None, None]
        rays = local @ cameras.poses[:, None, :3, :3].mT
        heights_m = torch.where(tracks.identified > 0, tracks.centres_m[:, 2].maximum(self.resting_m), self.resting_m)
        depths = ((heights_m[:, None] - eyes[..., 2]) / rays[..., 2].clamp(max=-0.1)).clamp(min=0.03)
        centres_m, is_sure = eyes + depths[..., None] * rays, candidates[..., CONFIDENCE] > 0.5
        is_seen = is_sure & (self._beyond_reach_m(centres_m) < 0.02)
        # Without an outline, the detector's confidence and the size that it sees stand in for the fit.
        scale = candidates[..., SIZE].exp() * depths * self.lenses[:, :1, None] / (4 * self.sides_m[:, None])
        doubt = _GOOD_FROM_WRIST + 0.1 * (_SURE_FROM_WRIST - candidates[..., CONFIDENCE])
        doubt = torch.where(is_seen & (scale > _SCALES[0]) & (scale < _SCALES[1]), doubt, 1.0)
        doubt = doubt + 0.03 * self.is_base[:, None, None] * (doubt < 0.06)
        if not any(self._outlined):
            return doubt, is_seen

        radii = (is_sure * self.radii_m[:, None] / depths / self.lenses[:, :1, None]).flatten(1)
        in_front = (depths.flatten(1)[:, None, None] < depths[..., None]) * self.others[:, None]
        middles = places.flatten(1, 2)[:, None, None].expand(*in_front.shape, 2)
        occluders = torch.cat([middles, (in_front * radii[:, None, None])[..., None]], 4)
        fit = self.fitter(images, cameras.projections, centres_m, occluders)

        errors = torch.where(fit.has_colour & (fit.scale > _SCALES[0]) & (fit.scale < _SCALES[1]), fit.error, 1.0)
        is_doubtful = (fit.scale < _CERTAIN_SCALES[0]) | (fit.scale > _CERTAIN_SCALES[1])
        errors = torch.where(is_doubtful, errors.clamp(min=_CERTAIN + 0.002), errors)
        # Part of an outline fits too many shapes. The wrist can move to see it whole, so the fixed camera defers.
        base = torch.where(fit.visible < 0.85, errors.clamp(min=_UNCLEAR - 0.02), errors)
        is_hidden, is_faint = fit.visible < 0.6, fit.has_colour & (fit.contrast < 0.45)
        base = torch.where(is_hidden, _UNCLEAR, torch.where(is_faint, base.clamp(max=_UNCLEAR), base))
        wrist = torch.where(fit.visible < 0.9, 1.0, errors)
        has_outline = self.has_outline[:, None] > 0
        is_seen = is_seen & (~has_outline | fit.has_colour | is_hidden & (self.is_base[:, None, None] > 0))
        errors = torch.where(is_seen, torch.stack([base[BASE], wrist[WRIST]]), 1.0)
        return torch.where(has_outline, errors, doubt), is_seen


def _as_cube(model: ObjectModel) -> KnownObject:
    lowest, highest = hue_range_deg(model.colour)
    hues_deg = lowest - _HUE_ERROR_DEG, highest + _HUE_ERROR_DEG
    return KnownObject(trimesh.creation.box([model.width_m] * 3), 4, hues_deg)


def _has_shape(base: Tensor, wrist: Tensor) -> Tensor:
    """Whether the two cameras' outline errors identify an object."""
    return (base < _CERTAIN) | (base + wrist < _BOTH_TOGETHER) | (base < _PLAUSIBLE) & (wrist < _GOOD_FROM_WRIST)
