"""What a policy sees in `tight` and `pile`: candidate placements, each described by how the object would land there."""

import collections
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cluttergen.assets.object_asset import MARGIN_M, ObjectAsset
from cluttergen.assets.poses import Pose
from cluttergen.config import EnvConfig
from cluttergen.task import heightmap
from cluttergen.task.attempt import Attempt
from cluttergen.task.heightmap import Face, Heightmap, faces_of
from cluttergen.task.observations import Arrays, Observer, PlacementStep
from cluttergen.task.region import turn

ACTION_SIZE = 5
RAISED_M = 0.005
"""An object that is so far above the support rests on or in another."""
UPRIGHT = math.cos(math.radians(30))
UNIFORM = 8
"""The first so many candidates are drawn uniformly, and all are drawn again after so many failures."""
CANDIDATES, FEATURES, CONTEXT_SIZE = 64, 31, 16
HALF_EXTENTS, FAILURES = slice(0, 3), 3
"""The parts of `context` that are the region's half extents, and the failures since the candidates were drawn."""

_DRAWS_BESIDE, _DRAWS_ABOVE = 40, 72
_HISTORY_FEATURES = 6
_FLAT_RAD = math.radians(40)
"""An object lies flat if it must lean so far to fall over."""
_SCALE_M = 0.1


class Mix(NamedTuple):
    """Shares or numbers of a scene's objects."""

    raised: float
    tipped: float


class Failure(NamedTuple):
    action: np.ndarray
    ended: np.ndarray
    """Where the centre of mass came to."""
    was_refused: bool
    """Whether it overlapped or overhung, and was never released."""


class CandidateObserver(Observer):
    """`anchors` [K, 5] has each candidate's action, and `candidates` [K, F] its description.

    Candidates lie beside or above a placed object, or anywhere, with any face down and any yaw. Those that are off the
    support give way to others.
    """

    def __init__(
        self, config: EnvConfig, rng: np.random.Generator, can_stack: bool, lacking: Callable[[], Mix]
    ) -> None:
        """`lacking` gives the numbers of objects that the scene still needs."""
        self._can_stack, self._lacking = can_stack, lacking
        self._rng, self._maps = rng, dict[int, Heightmap]()
        self._failures = collections.deque[Failure](maxlen=config.remembered_attempts)
        self.shapes = {
            "anchors": (CANDIDATES, ACTION_SIZE),
            "candidates": (CANDIDATES, FEATURES),
            "context": (CONTEXT_SIZE,),
        }

    def begin(self, now: PlacementStep) -> None:
        self._now, support = now, now.scene.support
        index = next(index for index, level in enumerate(support.levels) if level is now.level)
        self._map = self._maps[index] = self._maps.get(index) or Heightmap(support, index)
        self._map.update(now.scene.placed)
        self._failures.clear()
        self._draw()

    def record(self, action: np.ndarray, release: Pose, attempt: Attempt) -> None:
        if not attempt.settled:
            self._failures.append(Failure(action, np.array(attempt.pose.position), attempt.steps == 0))
            self._tried += 1
            if self._tried == UNIFORM:
                self._draw()

    def observe(self) -> Arrays:
        now, face = self._now, faces_of(self._now.item)[0]
        lacking, left = self._lacking(), len(now.to_come) + 1
        free_m2 = 4 * now.region.half_extents[:2].prod() - _area_m2([item for item, _ in now.scene.placed])
        context = [
            *now.region.half_extents,
            self._tried if self._failures.maxlen else 0,
            *(lack > 0.5 for lack in lacking),
            *(np.clip(lack / left, -1, 1) for lack in lacking),
            self._can_stack,
            not self._map.members,
            min(left, 20) / 10,
            math.tanh(_area_m2([now.item, *now.to_come]) / max(free_m2, 1e-3)),
            math.tanh(face.radius_m / _SCALE_M),
            math.tanh(math.log(now.item.mass_kg / 0.2) / 3),
            bool(now.item.joints),
            math.log(len(now.item.source_hulls)) / 3,
        ]
        return {
            "anchors": self._anchors.astype(np.float32),
            "candidates": np.hstack([self._features, self._history()], dtype=np.float32),
            "context": np.array(context, np.float32),
        }

    def _draw(self) -> None:
        now, faces, self._tried = self._now, faces_of(self._now.item), 0
        region, (chosen, spots, headings) = now.region, self._propose(faces)
        landings = np.empty((len(spots), heightmap.LANDING_SIZE))
        for index, face in enumerate(faces):
            sliding = (chosen == index) & np.isfinite(headings)
            spots[sliding] = self._map.slide_clear(face, spots[sliding], headings[sliding])
            spots[chosen == index] = self._within_region(spots[chosen == index], face)
            landings[chosen == index] = self._map.land(face, spots[chosen == index])
        tops_m = landings[:, heightmap.HEIGHT] + np.array([face.top_m for face in faces])[chosen]
        blocked = landings[:, heightmap.BLOCKED_SHARE] + (tops_m > now.level.headroom_m)
        falls = landings[:, heightmap.MARGINS][:, -1] < 0
        # The last entry is the support's, and is that of carrier -1.
        limits_m = np.array([*self._map.highest_loads_m, np.inf])[landings[:, heightmap.CARRIER].astype(int)]
        towers = landings[:, heightmap.HEIGHT] + np.array([face.bottom_m for face in faces])[chosen] > limits_m
        ranks = np.where(np.arange(len(spots)) < UNIFORM, -1, 2 * blocked.clip(0, 1) ** 0.1 + falls + 2 * towers)
        kept = np.lexsort([np.r_[:UNIFORM, self._rng.permutation(len(spots) - UNIFORM)], ranks])[:CANDIDATES]
        chosen, spots, landings = chosen[kept], spots[kept], landings[kept]
        heights_m = now.level.height_m + landings[:, heightmap.HEIGHT] + MARGIN_M
        heights_m += MARGIN_M * (landings[:, heightmap.CARRIER] >= 0)
        self._positions = np.column_stack([spots[:, :2], heights_m])
        places = (region.from_world(self._positions) / region.half_extents + 1) / 2
        yaws = (spots[:, 2] - region.yaw) / (2 * math.pi) % 1
        self._anchors = np.column_stack([places, yaws, (chosen + 0.5) / len(faces)]).clip(0, 1)
        self._features = self._describe(faces, chosen, landings, blocked[kept], np.isfinite(headings[kept]))

    def _propose(self, faces: list[Face]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each draw's face, its x, y and yaw, and the heading along which it slides off its neighbour, or NaN."""
        now, rng, members = self._now, self._rng, self._map.members
        count = UNIFORM + _DRAWS_BESIDE + _DRAWS_ABOVE
        chosen, headings = rng.integers(len(faces), size=count), np.full(count, np.nan)
        # Most objects stand as their files have them, however many other faces they have.
        chosen[UNIFORM:] *= rng.random(count - UNIFORM) > 0.3
        flat = [index for index, face in enumerate(faces) if face.tipping_rad > _FLAT_RAD]
        if self._can_stack and flat and 2 * len(now.scene.placed) < len(now.to_come):
            # The first third lie flat where they can, so that the others have something to lie on.
            chosen[UNIFORM:] = np.where(np.isin(chosen, flat), chosen, rng.choice(flat, count))[UNIFORM:]
        anywhere = rng.uniform(-1, 1, (count, 3)) * now.region.half_extents @ turn(now.region.yaw).T + now.region.centre
        spots = np.column_stack([anywhere[:, :2], rng.uniform(0, 2 * math.pi, count)])
        if members:
            others = [now.scene.placed[index] for index in members]
            centres = np.array([(*pose.position[:2], item.radius) for item, pose in others])
            near = centres[rng.integers(len(others), size=count - UNIFORM)]
            if self._can_stack:
                # Draws above another object go mostly to those that are low for their width, and so can carry it.
                lifts_m = [pose.position[2] - now.level.height_m for _, pose in others]
                weights = np.minimum(np.take(self._map.highest_loads_m, members) / lifts_m, 3) ** 4
                near[:_DRAWS_ABOVE] = centres[rng.choice(len(others), _DRAWS_ABOVE, p=weights / weights.sum())]
            spread_m = 0.6 * near[:, 2:] * rng.random((len(near), 1))
            spots[UNIFORM:, :2] = near[:, :2] + spread_m * rng.normal(size=(len(near), 2))
            beside = _DRAWS_BESIDE if self._can_stack else len(near)
            headings[-beside:] = rng.uniform(0, 2 * math.pi, beside)
        return chosen, spots, headings

    def _within_region(self, spots: np.ndarray, face: Face) -> np.ndarray:
        """The spots, moved so that the centre is in the region and the outline within the support's bounding box."""
        region, outline = self._now.region, face.underside[:200, :2]
        cos, sin = np.cos(spots[:, 2]), np.sin(spots[:, 2])
        for axis, ways in enumerate(([cos, -sin], [sin, cos])):
            reaches_m, half_m = outline @ ways, self._now.scene.support.half_extents[axis] - 0.005
            spots[:, axis] = spots[:, axis].clip(-half_m - reaches_m.min(0), half_m - reaches_m.max(0))
        local = region.from_world(spots).clip(-region.half_extents, region.half_extents)
        return np.column_stack([(local @ turn(region.yaw).T + region.centre)[:, :2], spots[:, 2]])

    def _describe(
        self, faces: list[Face], chosen: np.ndarray, landings: np.ndarray, blocked: np.ndarray, slid: np.ndarray
    ) -> np.ndarray:
        now = self._now
        own = [(f.bottom_m, f.top_m, f.area_m2, f.tipping_rad, f.uprightness) for f in faces]
        bottom_m, top_m, area_m2, tipping_rad, uprightness = np.array(own)[chosen].T
        gap_m, margins_m = landings[:, heightmap.HEIGHT] + bottom_m, landings[:, heightmap.MARGINS]
        # The last row is the support's, and is that of carrier -1.
        carriers = np.zeros((len(now.scene.placed) + 1, 7))
        for row in self._map.members:
            item, pose = now.scene.placed[row]
            likeness = item.up_axes @ item.body_from_source.T @ pose.rotation[2]
            face = faces_of(item)[likeness.argmax()]
            lift_m = pose.position[2] + face.bottom_m - now.level.height_m
            lean_rad = math.acos(min(likeness.max(), 1))
            weight = math.log(now.item.mass_kg / item.mass_kg)
            carriers[row] = *pose.position[:2], face.radius_m, weight, face.tipping_rad, lift_m / 0.03, 5 * lean_rad
        carrier, is_carried = carriers[landings[:, heightmap.CARRIER].astype(int)], landings[:, heightmap.CARRIER] >= 0
        off_centre = np.linalg.norm(self._positions[:, :2] - carrier[:, :2], axis=1) / (carrier[:, 2] + 1e-3)
        from_middle = np.linalg.norm(2 * self._anchors[:, :2] - 1, axis=1)
        columns = [
            gap_m > RAISED_M,
            gap_m / 0.01,
            gap_m / _SCALE_M,
            margins_m / 0.01,
            2 * np.arctan2(margins_m[:, :2], -bottom_m[:, None]),
            landings[:, heightmap.NEAR_SHARE] > 0,
            3 * landings[:, heightmap.NEAR_SHARE],
            blocked > 0,
            20 * blocked,
            slid,
            uprightness < UPRIGHT,
            uprightness < -UPRIGHT,
            (gap_m > RAISED_M) * landings[:, heightmap.HEIGHT] / _SCALE_M,
            2 * tipping_rad,
            (top_m - bottom_m) / _SCALE_M,
            np.sqrt(area_m2) / (2 * _SCALE_M),
            is_carried * off_centre,
            carrier[:, 3:],
            from_middle,
        ]
        return np.tanh(np.column_stack(columns))

    def _history(self) -> np.ndarray:
        """How alike each candidate is to the attempts that failed, and how near to where those ended."""
        history = np.zeros((CANDIDATES, _HISTORY_FEATURES))
        for action, ended, was_refused in self._failures:
            offsets_m = 2 * (self._anchors[:, :3] - action[:3]) * self._now.region.half_extents
            same_face = np.abs(self._anchors[:, 4] - action[4]) < 0.5 / len(self._now.item.up_axes)
            distances_m = np.linalg.norm(offsets_m, axis=1)
            very_near, near = same_face * np.exp(-distances_m / 0.015), np.exp(-distances_m / 0.05)
            near_end = np.exp(-np.linalg.norm(self._positions - ended, axis=1) / 0.03)
            released = not was_refused
            history += np.column_stack(
                [2 * very_near, near, near * same_face, released * near, released * same_face / 2, released * near_end]
            )
        return np.tanh(history)


def _area_m2(items: list[ObjectAsset]) -> float:
    return sum(faces_of(item)[0].area_m2 for item in items)
