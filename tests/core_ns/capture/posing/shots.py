"""Small photos and clips of a can in a room, and how far found poses are from theirs."""

import json
import math

import numpy as np
from PIL import ExifTags, Image

from benchmarks.camera_noise import pose_errors
from benchmarks.clips import FOCAL_LENGTH, Room, orbit_pose, write_clip
from core_ns.capture.posing.worker import make_capture

SIZE = 256, 192
ROOM = Room(detail=40)
SECRET = "Ada's phone"


def exif_of(focal_length=FOCAL_LENGTH, size=SIZE, orientation=1):
    """What a phone records, with its place and its name."""
    exif = Image.Exif()
    exif.update({ExifTags.Base.Model: SECRET, ExifTags.Base.Orientation: orientation})
    millimetres = focal_length * max(size) * math.hypot(36, 24) / math.hypot(*size)
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = round(millimetres)
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = 51.0, 30.0, 7.0
    return exif


def save_photo(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **{"quality": 92} | options)
    return path


def write_orbit(folder, angles, room=ROOM):
    """A photo from each angle. Returns their poses by name."""
    poses = {f"{number:02d}.jpg": orbit_pose(angle) for number, angle in enumerate(angles)}
    for name, pose in poses.items():
        save_photo(folder / name, room.photo(pose, SIZE))
    return poses


def write_orbit_clip(path, angles, room=ROOM, **settings):
    """Five frames a second. Returns their poses by the names that they get in a capture."""
    poses = {f"frame_{number:06d}.jpg": orbit_pose(angle) for number, angle in enumerate(angles)}
    write_clip(path, (room.photo(pose, SIZE) for pose in poses.values()), np.arange(len(poses)) / 5, **settings)
    return poses


def pose(sources, folder):
    """Poses in this process, and returns the content of transforms.json."""
    folder.mkdir()
    make_capture(sorted(sources), "the input", folder, lambda *step: None)
    return json.loads((folder / "transforms.json").read_text())


def errors_of(content, truth):
    found = {frame["file_path"].removeprefix("images/"): frame["transform_matrix"] for frame in content["frames"]}
    return pose_errors(np.array([truth[name] for name in found]), np.array(list(found.values())))
