"""Where to look for a frame's pose, and what to call the result."""

import math
from dataclasses import dataclass

import numpy as np

from ...geometry.camera import Camera
from ...geometry.least_squares import Equations, Matrix, motion_of
from ...geometry.poses import inverse
from ..results import Status
from .icp import Reference, Search
from .icp_kernels import Noise
from .images import Images
from .keyframes import Keyframe, Keyframes
from .verdict import CLEAR, WRONG, Match, first_noise, grade, learnt_noise, merit

_LEAST_TRACE = 2 + 2 * math.cos(math.radians(30))
"""A search that turns farther has slid off to some other surface that happens to fit."""
_SIDE_TURNS = [
    motion_of(np.array([x, y, 0, 0, 0, 0]))
    for x, y in ((0, 0.16), (0, -0.16), (0.13, 0), (-0.13, 0))
]
"""Where else to start, in radians of pitch and yaw: about as far as one search reaches."""
_COLOR_SPACINGS, _CHECK_SPACINGS = 3.0, 3.5
"""How far a keyframe may be to match its colour, and to check a pose against it."""
_CANDIDATES = 4
"""The keyframes that a lost frame is matched to."""
_FAR = 0.3
"""Radians of turn plus shares of the depth. So far off, a part of a view may fit by chance."""
_LOOK_EVERY = 3
"""After a slide, the older map is searched as a whole once in so many frames."""


@dataclass
class Memory:
    """What a tracker knows besides its pose."""

    keyframes: Keyframes
    noise: Noise
    velocity: Matrix | None = None
    """The motion between the last two frames, in the camera's own frame."""
    frames: int = 0
    is_lost: bool = False
    saw_all: bool = False
    """Whether the last frame that was fused fixed all six directions."""
    blind_frames: int = 0
    """The frames that were underconstrained since the pose was last known."""
    speed: float = 0.0
    """The greatest move for each frame, in metres, just before and since then."""

    @staticmethod
    def blank(camera: Camera, voxel: float) -> "Memory":
        return Memory(
            Keyframes(2 * math.atan(camera.width / 2 / abs(camera.fx))), first_noise(voxel)
        )


class Finder:
    """The search for the pose of the frame that is loaded in `images`."""

    def __init__(self, images: Images, memory: Memory, last: Matrix, hint: Matrix | None) -> None:
        self.images, self.memory, self.last, self.hint = images, memory, last, hint
        self.resting, self.has_jumped = last if hint is None else hint, False
        self.expected = self.resting
        if hint is None and memory.velocity is not None:
            self.expected = last @ memory.velocity

    def find(self) -> tuple[Match, Status]:
        if not self.images.grid.blocks:
            return Match(self.resting, 6, 1.0, 1.0), Status.TRACKED
        match = self._follow()
        if not self._is_credible(match, self.memory.is_lost and self.hint is None):
            if not (found := self._relocalise()):
                return match, Status.LOST
            (match, is_trusted), self.has_jumped = found, True
            if is_trusted:
                return match, Status.TRACKED
        if match.fixed < 6:
            return match, Status.UNDERCONSTRAINED
        if self.hint is not None or not self._may_have_slid(match):
            return match, Status.TRACKED
        if checked := self._check_against_older_map(match):
            self.has_jumped = True
            return checked, Status.TRACKED
        return match, Status.UNDERCONSTRAINED

    def remember(self, match: Match, status: Status) -> None:
        memory, was_lost = self.memory, self.memory.is_lost
        memory.frames, memory.is_lost = memory.frames + 1, status == Status.LOST
        if memory.is_lost:
            memory.velocity = None
            return
        is_first = match.sums is None
        is_steady = not (is_first or was_lost or self.has_jumped)
        memory.velocity = inverse(self.last) @ match.pose if is_steady else None
        memory.saw_all = match.fixed == 6 and not is_first
        moved = self._moved(match) if is_steady else 0.0
        if status == Status.TRACKED or self.hint is not None:
            memory.blind_frames, memory.speed = 0, moved
        else:
            memory.blind_frames += match.fixed < 6
            memory.speed = max(memory.speed, moved)
        if not is_first:
            memory.noise = learnt_noise(memory.noise, match)
        memory.keyframes.offer(self.images, match.pose, not memory.blind_frames)

    def _moved(self, match: Match) -> float:
        return math.dist(match.pose[:3, 3], self.last[:3, 3])

    def _search(self, pose: Matrix, is_fresh: bool = True) -> Search:
        images, noise, keyframe = self.images, self.memory.noise, None
        if images.brightness:
            keyframe = self.memory.keyframes.nearest(pose, _COLOR_SPACINGS, colored=True)
        if is_fresh:
            model = images.drawn_model(pose)
        else:
            model, pose = images.model_near(pose, noise.split * images.grid.lattice.voxel)
        return Search(images, model, pose, noise, self._reference(keyframe))

    def _match_at(self, start: Matrix, resting: Matrix) -> Match:
        """Match against the volume as it is drawn afresh from a start."""
        return _near(self._search(start).match(start, resting), start)

    def _reference(self, keyframe: Keyframe | None) -> Reference | None:
        if keyframe and self.images.reference[0] is not keyframe:
            self.images.reference = keyframe, keyframe.reference(self.images.place)
        return self.images.reference[1] if keyframe else None

    def _follow(self) -> Match:
        """Match from where the camera should be and, if that is in doubt, from round about."""
        expected, resting = self.expected, self.resting
        search = self._search(expected, is_fresh=self.memory.velocity is None)
        best = _near(search.match(expected, resting), expected)
        if grade(best) == CLEAR and (best.fixed == 6 or not self.memory.saw_all):
            return best
        starts = [] if expected is self.last else [self.last]
        starts += [expected @ turn for turn in _SIDE_TURNS]
        other = max((best, *(_near(search.rough(start), start) for start in starts)), key=merit)
        if other.sums is not None:
            again = self._match_at(other.pose, resting)
            best = max(
                best, again, key=lambda one: (grade(one) > WRONG, one.fixed == 6, merit(one))
            )
        if grade(best) == WRONG and self.hint is not None:  # the hint may be the one that is wrong
            best = max(best, self._match_at(self.last, self.last), key=merit)
        return best

    def _is_credible(self, match: Match, is_lost: bool) -> bool:
        memory = self.memory
        if is_lost:  # the camera may be anywhere, and one wall fits another
            return grade(match) == CLEAR and (match.fixed == 6 or not memory.saw_all)
        if grade(match) == WRONG or match.fixed == 6 or not memory.saw_all or self.hint is not None:
            return grade(match) != WRONG
        # What fixed the last pose may leave the view, but it does not jump or change its shape.
        return not (self._is_far(match) or (match.is_contradicted and not memory.blind_frames))

    def _is_far(self, match: Match) -> bool:
        """Return whether a match is far from where the camera was heading."""
        assert match.sums is not None
        gap = inverse(self.expected) @ match.pose - np.eye(4)
        depth = Equations(match.sums).reach * self.images.grid.lattice.voxel
        turn, move = np.linalg.norm(gap[:3, :3]) / math.sqrt(2), np.linalg.norm(gap[:3, 3])
        return bool(turn + move / depth > _FAR)

    def _relocalise(self) -> tuple[Match, bool] | None:
        """Return the best clear match from keyframes that look alike, and if it is trusted."""
        found = []
        for keyframe, guess in self.memory.keyframes.alike(self.images, _CANDIDATES):
            rough = _near(self._keyframe_search(keyframe).rough(guess), guess)
            if grade(rough) > WRONG:
                match = self._match_at(rough.pose, rough.pose)
                if grade(match) == CLEAR and match.fixed == 6:
                    found.append((match, keyframe.is_trusted))
        return max(found, key=lambda pair: (pair[1], merit(pair[0])), default=None)

    def _keyframe_search(self, keyframe: Keyframe) -> Search:
        depth = keyframe.depth._replace(values=self.images.place.upload(keyframe.depth.values))
        model, reference = self.images.model_of(depth), self._reference(keyframe)
        return Search(self.images, model, keyframe.world_from_camera, self.memory.noise, reference)

    def _may_have_slid(self, match: Match) -> bool:
        """Return whether the unseen motion, at the speeds seen round it, passes the truncation."""
        grid = self.images.grid
        speed = max(self.memory.speed, self._moved(match), grid.lattice.voxel)
        return self.memory.blind_frames * speed > grid.truncation

    def _check_against_older_map(self, match: Match) -> Match | None:
        """Return the frame's pose by a keyframe from before the slide, if one clearly fits."""
        keyframes = self.memory.keyframes
        nearest = keyframes.nearest(match.pose, _CHECK_SPACINGS, trusted=True)
        guesses = [(nearest, match.pose)] if nearest else []
        if self.memory.frames % _LOOK_EVERY == 0:
            guesses += keyframes.alike(self.images, 2, trusted=True)
        for keyframe, guess in guesses:
            checked = _near(self._keyframe_search(keyframe).match(guess, guess), guess)
            if grade(checked) == CLEAR and checked.fixed == 6:
                gap = math.dist(checked.pose[:3, 3], match.pose[:3, 3])
                return match if gap < self.images.grid.truncation else checked
        return None


def _near(match: Match, start: Matrix) -> Match:
    """Return a match, or no match if it turned too far from its start."""
    trace = 1 + np.vdot(start[:3, :3], match.pose[:3, :3])
    return match if trace >= _LEAST_TRACE else Match(start)
