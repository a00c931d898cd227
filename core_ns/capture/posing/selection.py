"""Chooses a video's frames: sharp ones, spaced by how far the picture has moved."""

import cv2
import numpy as np
from numpy.typing import NDArray

SURVEY_SIDE = 480
"""The long side at which frames are compared."""
# Over a shorter time, the shake of a hand would count as travel.
SECONDS_PER_FLOW = 0.1
# Distances are shares of the long side.
SPACING, WIDEST_SPACING = 0.05, 0.15
FEWEST_FRAMES, USUAL_MOST_FRAMES, MOST_FRAMES = 40, 300, 1000
# Flow is blind where there is no texture, so time counts a little as well.
TRAVEL_PER_SECOND = 0.01


class Survey:
    """Takes a video's frames one by one, and keeps three numbers for each."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self._sharpness: list[float] = []
        self._flow_seconds: list[float] = []
        self._flows: list[float] = []
        self._earlier: NDArray[np.uint8] | None = None

    def add(self, grey: NDArray[np.uint8], seconds: float) -> None:
        self.seconds.append(seconds)
        self._sharpness.append(cv2.norm(cv2.Laplacian(grey, cv2.CV_16S)))
        if not self._flows or seconds - self._flow_seconds[-1] > 0.99 * SECONDS_PER_FLOW:
            small = np.asarray(cv2.pyrDown(grey), np.uint8)
            self._flows.append(0.0 if self._earlier is None else _flow(self._earlier, small))
            self._flow_seconds.append(seconds)
            self._earlier = small

    def choose(self) -> list[int]:
        """The numbers of the chosen frames, in order: the sharpest near the middle of each stretch of equal travel."""
        seconds = np.maximum.accumulate(self.seconds)
        travel = np.interp(seconds, self._flow_seconds, np.cumsum(self._flows))
        travel += TRAVEL_PER_SECOND * (seconds - seconds[0])
        count = np.clip(travel[-1] / SPACING, FEWEST_FRAMES, USUAL_MOST_FRAMES)
        count = int(np.clip(travel[-1] / WIDEST_SPACING, count, MOST_FRAMES))
        stretches, places = np.divmod(travel / (travel[-1] * (1 + 1e-9)) * count, 1)
        # Two picks at the touching ends of their stretches would be twins, with a gap on either side.
        merit = np.array(self._sharpness) * (1 - np.abs(places - 0.5) ** 2)
        order = np.lexsort((-merit, stretches))
        return order[np.unique(stretches[order], return_index=True)[1]].tolist()


def _flow(earlier: NDArray[np.uint8], later: NDArray[np.uint8]) -> float:
    """How far the faster parts of the picture moved. The subject of an orbit hardly does."""
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST).calc(earlier, later, None)  # type: ignore[call-overload]
    return float(np.percentile(np.linalg.norm(flow[::4, ::4], axis=-1), 75)) / max(earlier.shape)
