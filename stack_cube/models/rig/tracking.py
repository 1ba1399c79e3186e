"""Which of the things in view are the task's objects, and whether they have ended where the task wants them.

The detector proposes candidates, and the verifier gives the log-odds that each is the object. An object is identified
once the two cameras' evidence together is strong. From then on each camera searches only near where the object was, so
a look-alike elsewhere cannot take its place.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from stack_cube.assets.chain import register_constants
from stack_cube.models.rig.keypoints import CONFIDENCE, PLACE
from stack_cube.models.rig.pinholes import CameraFrames, Pinholes
from stack_cube.models.rig.verifier import Verifier
from stack_cube.task.rig import Rig, RigObjects

BASE, WRIST = 0, 1
CANDIDATES = 3

_ENOUGH, _HIDDEN, _UNLIKELY, _STRONGEST = 5.0, -0.5, -3.0, 6.0
"""Log-odds: what identifies an object, what the fixed camera counts for if it sees nothing, below what a find is not
followed, and the most that one camera's verifier counts for."""
_LOST_STEPS, _BLANK_LEVELS, _STRAYED_M, _MOVED_M = 10, 8, 0.06, 0.02
_SEARCH_RADII, _FIRST_SEARCH_RADII = 1.5, 2.4
"""How far from where an object should be it is looked for, in radii of its bounding sphere."""


class Known(NamedTuple):
    """Each is [object]. An object that the task does not need passes every check."""

    located: Tensor
    """Whether a camera sees something that could be it."""
    identified: Tensor
    in_view: Tensor


class Tracks(NamedTuple):
    """All zeros when nothing is known. Those with two axes are [camera, object]."""

    identified: Tensor
    centres_m: Tensor
    """[object, 3]."""
    anchors_m: Tensor
    """[object, 3]: where each lay when it was identified."""
    offsets: Tensor
    """[object, 2]: from where the rig file projects each centre in the fixed camera, to where that camera sees it."""
    passed_over: Tensor
    """[object, 3]: a circle in the fixed camera's image, as u, v and radius, that a close look did not confirm."""
    doubtful_steps: Tensor
    """[object]: since it last looked like itself in either camera."""
    noticed: Tensor
    """[object]: whether the detector has ever proposed anything for it."""
    evidence: Tensor
    """The smoothed log-odds of the thing that is being followed."""
    following: Tensor
    unseen_steps: Tensor
    blank_steps: Tensor
    """[camera]: for how long its image has been of one colour."""

    @property
    def in_view(self) -> Tensor:
        """[object]: whether a camera sees it. The first must keep its looks too; the other may be half hidden."""
        is_seen = self.unseen_steps.amin(0) < _LOST_STEPS
        return torch.cat([is_seen[:1] & (self.doubtful_steps[:1] < 3 * _LOST_STEPS), is_seen[1:]])

    @property
    def covered(self) -> Tensor:
        return self.blank_steps >= _LOST_STEPS


class Tracker(nn.Module):
    """For one arm. The first object is the one that the arm moves."""

    resting_m: Tensor
    reach_m: Tensor
    is_base: Tensor
    ranks: Tensor
    is_needed: Tensor

    def __init__(self, rig: Rig, objects: RigObjects, verifier: Verifier) -> None:
        super().__init__()
        self._objects, self._keys, self.verifier = objects, [camera.key for camera in rig.cameras.both], verifier
        self.shapes = (2,), (2, 3), (2, 3), (2, 2), (2, 3), (2,), (2,), *[(2, 2)] * 3, (2,)
        self.pinholes = Pinholes(rig, objects)
        register_constants(
            self,
            resting_m=[model.thickness_m / 2 for model in objects.both],
            reach_m=(rig.limits.lower_m[:2], rig.limits.upper_m[:2]),
            is_base=((1,), (0,)),
            ranks=range(CANDIDATES),
            is_needed=(True, objects.needs_target),
        )

    def search_areas(self, tracks: Tracks, cameras: CameraFrames) -> tuple[Tensor, Tensor]:
        """The middles [camera, object, 2] and radii of the circles in each image where the objects can be."""
        middles, radii = self._expected(tracks, cameras)
        # The fixed camera searches its whole image at first, and the wrist's near what that has found, if anything.
        first_search = radii * _FIRST_SEARCH_RADII + 9 * (self.is_base + 1 - tracks.following[BASE])
        return middles, torch.where(tracks.identified > 0, radii * _SEARCH_RADII, first_search)

    def forward(
        self, tracks: Tracks, images: Tensor, cameras: CameraFrames, candidates: Tensor
    ) -> tuple[Tracks, Tensor]:
        """Choose among `candidates` [camera, object, candidate, 7]. One that is not trusted gets no confidence."""
        identified, places = tracks.identified > 0, candidates[..., PLACE]
        middles, radii = self._expected(tracks, cameras)
        distances = (places - middles[:, :, None]).norm(dim=3) / radii[..., None]
        heights_m = torch.where(identified, tracks.centres_m[:, 2].maximum(self.resting_m), self.resting_m)
        centres_m, sizes = self.pinholes.on_level(cameras.poses[None], places[None], heights_m[None])
        odds = self.verifier(images[None], places[None], sizes)[0].clamp(-_STRONGEST, _STRONGEST)
        is_there = (candidates[..., CONFIDENCE] > 0.3) & (self._beyond_reach_m(centres_m[0]) < 0.02)
        is_likely = is_there & (odds > _UNLIKELY) & ~self._is_passed_over(tracks, places)
        chosen = self._costs(tracks, candidates, odds, distances, is_likely).argmin(2, keepdim=True)
        odds, distance, is_likely = (part.gather(2, chosen)[..., 0] for part in (odds, distances, is_likely.float()))
        detections = candidates.gather(2, chosen[..., None].expand(-1, -1, -1, candidates.shape[3]))[:, :, 0]
        confidence = detections[..., CONFIDENCE] * is_likely.maximum(tracks.identified)
        looks_right = ((odds > 0) & (confidence > 0.5)).any(0)

        # What was known belongs to another thing if the choice has jumped. The fixed camera leads, if it sees any.
        is_new = is_likely * (distance > 1.0) * ~identified
        kept = 1 - is_new.maximum(is_new[BASE])
        unseen_steps, before = (tracks.unseen_steps + 1) * (confidence <= 0.3), tracks.evidence * kept
        # The hand may come between the fixed camera and a thing, so that camera's earlier evidence stands.
        has_faded = (self.is_base == 0) & (unseen_steps > 2)
        following = (tracks.following * kept * ~has_faded).maximum(is_likely)
        evidence = before + 0.3 * is_likely * (odds - before)
        evidence = following * torch.where((self.is_base > 0) & (before > 0), evidence.maximum(before), evidence)
        # A thing that the fixed camera has passed over is not hidden from it. From above, a note looks like a cube.
        unfollowed = torch.where(self._is_passed_over(tracks, middles[:, :, None])[BASE, :, 0], _UNLIKELY, _HIDDEN)
        total = evidence[WRIST] + torch.where(following[BASE] > 0, evidence[BASE], unfollowed)
        coarse = functional.avg_pool2d(images.permute(0, 3, 1, 2).float(), images.shape[1] // 16).flatten(2)
        tracks = tracks._replace(
            identified=(identified | (total > _ENOUGH) & (evidence[WRIST] > 1.5)).float(),
            doubtful_steps=(tracks.doubtful_steps + 1) * ~looks_right,
            noticed=tracks.noticed.maximum(is_there.any(2).any(0).float()),
            evidence=evidence,
            following=following,
            unseen_steps=unseen_steps,
            blank_steps=(tracks.blank_steps + 1) * ((coarse.amax(2) - coarse.amin(2)).amax(1) < _BLANK_LEVELS),
        )
        return tracks, torch.cat([detections[..., :CONFIDENCE], confidence[..., None]], 2)

    def locate(self, tracks: Tracks, cameras: CameraFrames, detections: Tensor, centres_m: Tensor) -> Tracks:
        """Keep the `centres_m` triangulated from the chosen `detections`. A thing out of reach is no object."""
        is_found = (tracks.unseen_steps == 0)[..., None]
        tracks = tracks._replace(centres_m=torch.where(is_found.any(0), centres_m, tracks.centres_m))
        tracks = tracks._replace(identified=tracks.identified * (self._beyond_reach_m(tracks.centres_m) < 0.005))
        tracks = self._anchored(tracks)
        misses = detections[BASE, :, PLACE] - self._expected(tracks, cameras)[0][BASE]
        # Once an object is identified its offset changes slowly, so that one wrong detection cannot move the search.
        gains = (1 - 0.7 * tracks.identified[:, None]) * is_found[BASE]
        return tracks._replace(offsets=tracks.offsets + gains * misses)

    def known(self, tracks: Tracks) -> Known:
        checks = tracks.following.amax(0) > 0, tracks.identified > 0, tracks.in_view
        return Known(*(check | (self.is_needed == 0) for check in checks))

    def pass_over(self, tracks: Tracks, cameras: CameraFrames, now: Tensor) -> Tracks:
        """If `now`, give up what the fixed camera takes for the first object that is not identified."""
        middles, radii = self._expected(tracks, cameras)
        circles, missing = torch.cat([middles[BASE], radii[BASE, :, None]], 1), 1 - tracks.identified
        is_first = now & (missing * missing.cumsum(0) == 1)
        passed_over = torch.where(is_first[:, None], circles * tracks.following[BASE, :, None], tracks.passed_over)
        return tracks._replace(passed_over=passed_over, following=tracks.following * ~is_first)

    def confirms(self, tracks: Tracks, cameras: CameraFrames, detections: Tensor, offset_m: Tensor) -> Tensor:
        """Whether the images show the first object, still looking like itself, at `offset_m` from the second."""
        anchor = tracks.centres_m[1] if self._objects.needs_target else tracks.centres_m[0] - offset_m
        places, radii = self.pinholes.project(torch.stack([anchor + offset_m, anchor]), cameras)
        misses = detections[:, :2, PLACE] - places
        # The fixed camera's own error is the same for both objects. The wrist's may not see the lower one.
        by_base, by_wrist = (misses[BASE, 0] - misses[BASE, 1]).norm(), misses[WRIST, 0].norm()
        is_found, is_itself = tracks.unseen_steps == 0, tracks.doubtful_steps[0] < _LOST_STEPS
        confirmed = self.known(tracks).identified.all() & is_itself & is_found[WRIST, 0] & (by_wrist < radii[WRIST, 0])
        # An object that has stayed where it was found is not the arm's work, wherever the target seems to be.
        confirmed = confirmed & ((tracks.centres_m[0] - tracks.anchors_m[0]).norm() > _MOVED_M)
        # Other targets can hide the object from the fixed camera, as a bowl does, or be hidden by it, as a mark is.
        if self._objects.target.is_cube and self._objects.needs_target:
            confirmed = confirmed & is_found[BASE].all() & (by_base < 0.6 * radii[BASE, 0])
        return confirmed

    def problem(self, tracks: Tracks) -> str | None:
        """What the cameras do not show, and its cure."""
        for key, covered in zip(self._keys, tracks.covered.tolist(), strict=True):
            if covered:
                return f"the camera {key!r} shows a blank image; uncover it, and light the desk"
        states = zip(self._objects.both, self.known(tracks).identified.tolist(), tracks.noticed.tolist(), strict=True)
        problems = [
            f"no {model.label}" + ", only its colour in another size, shape or place" * bool(noticed)
            for model, identified, noticed in states
            if not identified
        ]
        cure = "lay each object in front of the arm, in view of both cameras and clear of other things"
        return f"the cameras see {', and '.join(problems)}; {cure}" if problems else None

    def _anchored(self, tracks: Tracks) -> Tracks:
        """A target hardly moves. One that seems to has been lost, as a white bowl on a white table can be."""
        identified = tracks.identified[:, None]
        is_anchored = identified * tracks.anchors_m.norm(dim=1, keepdim=True) > 0
        anchors_m = torch.where(is_anchored, tracks.anchors_m, identified * tracks.centres_m)
        has_strayed = is_anchored[1] & ((tracks.centres_m - anchors_m)[1, :2].norm() > _STRAYED_M)
        kept = 1 - has_strayed * self.ranks[:2]
        known = {name: getattr(tracks, name) * kept for name in ("identified", "evidence", "following")}
        return tracks._replace(anchors_m=anchors_m, **known)

    def _is_passed_over(self, tracks: Tracks, places: Tensor) -> Tensor:
        middles, radii = tracks.passed_over[:, None, :2], tracks.passed_over[:, 2:]
        return ((places - middles).norm(dim=3) < radii) & (self.is_base[..., None] > 0)

    def _costs(self, tracks: Tracks, candidates: Tensor, odds: Tensor, distances: Tensor, is_likely: Tensor) -> Tensor:
        """The likeliest candidate is cheapest until the object is identified, and the nearest one from then on."""
        # Each camera prefers the thing that is being followed already.
        searching = 2 * tracks.following.amax(0)[:, None] * distances.clamp(max=1.5) - odds + 100 * ~is_likely
        is_faint = candidates[..., CONFIDENCE] < 0.5
        tracking = distances.clamp(max=2.0) + 0.3 * self.ranks + 3 * is_faint - 0.15 * odds.clamp(max=0.0)
        return torch.where(tracks.identified[:, None] > 0, tracking, searching)

    def _beyond_reach_m(self, centres_m: Tensor) -> Tensor:
        return (centres_m[..., :2] - centres_m[..., :2].clamp(*self.reach_m)).abs().amax(-1)

    def _expected(self, tracks: Tracks, cameras: CameraFrames) -> tuple[Tensor, Tensor]:
        places, radii = self.pinholes.project(tracks.centres_m, cameras)
        return places + self.is_base[..., None] * tracks.offsets, radii
