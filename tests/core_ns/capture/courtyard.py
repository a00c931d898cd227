"""A quick scene with texture enough to match: a pillar in a round courtyard."""

import json

import cv2
import numpy as np
from PIL import Image

from core_ns.demo.generate import look_at

SIZE, FOCAL_LENGTH = (128, 96), 110.0
PILLAR, WALL = 1.0, 7.0


def _texture(cells):
    random = np.random.default_rng(0)
    layers = [
        cv2.resize(random.normal(size=(n, n, 1)) + 0.3 * random.normal(size=(n, n, 3)), (768, 768)) for n in cells
    ]
    return (128 + 45 * sum(layers)).clip(0, 255).astype(np.uint8)


FINE, SMOOTH = _texture((48, 128)), _texture((12,))


def trace(origin, directions, texture=FINE, symmetry=1):
    """The colours and the points that rays [H, W, 3] meet. The scene repeats `symmetry` times around the z axis."""
    a, b = (directions[..., :2] ** 2).sum(-1), directions[..., :2] @ origin[:2]
    with np.errstate(invalid="ignore", divide="ignore"):
        pillar, wall = (np.sqrt(b * b - a * (origin[:2] @ origin[:2] - radius**2)) for radius in (PILLAR, WALL))
        lengths = np.stack([(-b - pillar) / a, (wall - b) / a, (-1 - origin[2]) / directions[..., 2]])
    lengths = np.where(lengths > 0, lengths, np.inf)
    points, part = origin + lengths.min(0)[..., None] * directions, lengths.argmin(0)
    x, y, z = np.moveaxis(points, -1, 0)
    angle, radius = np.arctan2(y, x) % (2 * np.pi / symmetry), np.hypot(x, y)
    across = np.choose(part, [75 * angle, 122 * angle, 384 + 30 * radius * np.cos(angle)])
    down = np.choose(part, [100 + 75 * z, 700 + 18 * z, 450 + 30 * radius * np.sin(angle)])
    places = across.astype(np.float32), down.clip(-1e4, 1e4).astype(np.float32)
    return cv2.remap(texture, *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP), points


def orbit(count=20, degrees=200):
    """[N, 4, 4]: a walk around the pillar."""
    angles = np.radians(degrees) * np.arange(count) / count
    positions = np.column_stack([4 * np.cos(angles), 4 * np.sin(angles), 1 + 0.3 * np.sin(3 * angles)])
    return np.stack([look_at(position, np.zeros(3)) for position in positions])


def pinhole_directions(pose, oversampling=2):
    x, y = np.meshgrid(*((np.arange(oversampling * side) + 0.5) / oversampling - side / 2 for side in SIZE))
    return np.stack([x, -y, np.full_like(x, -FOCAL_LENGTH)], -1) @ pose[:3, :3].T


def write_courtyard(folder, poses, **scene):
    (folder / "images").mkdir(parents=True)
    frames = []
    for number, pose in enumerate(poses):
        frames.append({"file_path": f"images/{number:03d}.png", "transform_matrix": pose.tolist()})
        photo = Image.fromarray(trace(pose[:3, 3], pinhole_directions(pose), **scene)[0]).reduce(2)
        photo.save(folder / frames[-1]["file_path"], compress_level=1)
    lens = {"w": SIZE[0], "h": SIZE[1], "fl_x": FOCAL_LENGTH, "cx": SIZE[0] / 2, "cy": SIZE[1] / 2}
    (folder / "transforms.json").write_text(json.dumps(lens | {"frames": frames}))
    return folder
