"""Photographs the demo scene through any lens."""

import numpy as np
import torch
from numpy.typing import NDArray

from core_ns.cameras.lens import Lens, make_cameras
from core_ns.cameras.rig import rays_through
from core_ns.demo.scene import DemoScene
from core_ns.demo.shapes import Array

# The pixel's centre, then a rotated grid, which resolves edges near the axes best.
SAMPLE_OFFSETS = ((0, 0), (-0.375, -0.125), (-0.125, 0.375), (0.125, -0.375), (0.375, 0.125))
EDGE_CONTRAST = 0.08
RAYS_PER_CHUNK = 16_384


class Photographer:
    """Renders views of one scene through one lens. The rays are nerfstudio's own."""

    def __init__(self, scene: DemoScene, lens: Lens) -> None:
        self.scene = scene
        self.shape = lens.size[::-1]
        camera = make_cameras(np.eye(4)[None, :3], [lens])
        centers = camera.get_image_coords().reshape(-1, 2)
        # A fisheye ray exactly on the axis is NaN in nerfstudio.
        coords = [centers + torch.tensor(offset) + 1e-4 for offset in SAMPLE_OFFSETS]
        self._directions = [rays_through(camera, 0, points).directions.numpy().T.copy() for points in coords]

    def photo(self, pose: Array) -> NDArray[np.uint8]:
        """[H, W, 4] with straight alpha, from the camera-to-world `pose`."""
        colors = self._shade(pose, self._directions[0])
        edges = np.flatnonzero(_contrast(colors.reshape(4, *self.shape)) > EDGE_CONTRAST)
        extra = self._shade(pose, np.concatenate([rays[:, edges] for rays in self._directions[1:]], axis=1))
        colors[:, edges] += extra.reshape(4, len(SAMPLE_OFFSETS) - 1, len(edges)).sum(axis=1)
        colors[:, edges] /= len(SAMPLE_OFFSETS)
        colors[:3] /= np.maximum(colors[3], 1e-6)
        return (255 * colors.T.reshape(*self.shape, 4)).round().astype(np.uint8)

    def surface(self, pose: Array) -> tuple[Array, Array]:
        """The point [H, W, 3] seen at each pixel's centre and its depth [H, W] along the axis. Not finite if none."""
        directions = self._directions[0].T @ pose[:3, :3].T
        distances = self.scene.ray_distance(pose[:3, 3], directions)
        distances[np.isinf(distances)] = np.nan
        points = pose[:3, 3] + distances[:, None] * directions
        return points.reshape(*self.shape, 3), (-distances * self._directions[0][2]).reshape(self.shape)

    def _shade(self, pose: Array, own_directions: Array) -> Array:
        pose = pose.astype(np.float32)
        chunks = np.array_split(pose[:3, :3] @ own_directions, 1 + own_directions.shape[1] // RAYS_PER_CHUNK, axis=1)
        return np.concatenate(
            [self.scene.shade(np.repeat(pose[:3, 3:], rays.shape[1], axis=1), rays) for rays in chunks], axis=1
        )


def _contrast(image: Array) -> Array:
    """[C, H, W] to [H, W]: the largest difference to a neighbour."""
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)), mode="edge")
    down = np.abs(np.diff(padded[:, :, 1:-1], axis=1)).max(axis=0)
    across = np.abs(np.diff(padded[:, 1:-1], axis=2)).max(axis=0)
    return np.maximum.reduce([down[1:], down[:-1], across[:, 1:], across[:, :-1]])
