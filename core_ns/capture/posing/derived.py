"""Tells folders of reduced copies, masks and other maps from folders of photos that have such a name."""

import re
from collections import defaultdict
from pathlib import Path

from core_ns.capture.files import reduction_of
from core_ns.errors import UserError

PHOTO_FOLDER = re.compile(r"images(_\d+)?", re.IGNORECASE)
_MAP_FOLDER = re.compile(r"(?:(masks?|depths?)|normals?)(_\d+)?", re.IGNORECASE)
_MAP_SUFFIXES = (".png", ".tif", ".tiff")


def without_derived(pictures: list[Path], root: Path) -> list[Path]:
    """Those of `pictures`, which lie below `root`, whose folder does not mirror other photos."""
    sizes: dict[Path, list[Path]] = defaultdict(list)
    maps: dict[Path, list[Path]] = defaultdict(list)
    kept = []
    for picture in pictures:
        for folder in picture.relative_to(root).parents:
            if match := _MAP_FOLDER.fullmatch(folder.name):
                # Masks and depth maps may be named in any way, but cameras write no such files.
                if not (match[1] and picture.suffix.lower() in _MAP_SUFFIXES):
                    maps[folder].append(picture)
                break
            if PHOTO_FOLDER.fullmatch(folder.name):
                sizes[folder].append(picture)
                break
        else:
            kept.append(picture)
    originals: list[Path] = []
    for folder in sorted(sizes, key=reduction_of):
        beside = (other for other in originals if other.parent == folder.parent)
        if not any(
            _is_reduced(sizes[folder], sizes[other], reduction_of(folder) / reduction_of(other)) for other in beside
        ):
            originals.append(folder)
            kept += sizes[folder]
    mapped = [each for each in maps.values() if not (pair := _namesakes(each, kept)) or _are_two_shots(*pair)]
    return sorted(kept + [picture for each in mapped for picture in each], key=lambda path: path.parts)


def _is_reduced(pictures: list[Path], photos: list[Path], factor: float) -> bool:
    pair = _namesakes(pictures, photos)
    (side, _), (full_side, _) = map(_header, pair or (pictures[0], photos[0]))
    if pair:  # two sessions may both count from 1
        return not (side and side == full_side) and not _are_two_shots(*pair)
    # LLFF renames its copies.
    return len(pictures) == len(photos) and factor > 1 and side > 0 and abs(side - full_side / factor) <= 1


def _namesakes(pictures: list[Path], photos: list[Path]) -> tuple[Path, Path] | None:
    """A picture and the photo of its stem, if most of `pictures` have one. COLMAP's masks are named `0.jpg.png`."""
    named = {name: photo for photo in photos for name in (photo.stem, photo.name)}
    pairs = [(picture, named[picture.stem]) for picture in pictures if picture.stem in named]
    return pairs[0] if len(pairs) > len(pictures) / 2 else None


def _are_two_shots(first: Path, second: Path) -> bool:
    taken = _header(first)[1]
    return bool(taken) and taken != _header(second)[1]


def _header(picture: Path) -> tuple[int, str]:
    """Its long side and the time at which it was taken, or 0 and "" where they are unknown."""
    from core_ns.capture.images import open_image  # every command imports this module
    from core_ns.capture.posing.photos import exif_tags

    try:
        with open_image(picture) as image:
            return max(image.size), str(exif_tags(image).get("DateTimeOriginal", ""))
    except UserError:
        return 0, ""
