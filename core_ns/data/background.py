"""Decides what the parts of the photos that are transparent, masked or of one flat colour mean.

Around an isolated object they are empty space. In front of a scene, or around its picture, they are unknown. This is
the one place that says whether a capture is a cut-out.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Literal

import cv2
import numpy as np
import torch
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from numpy.typing import NDArray

from core_ns.cameras.poses import Array, find_strays
from core_ns.cameras.rig import Rig, some_views
from core_ns.cameras.turning import upright_cameras, upright_turns
from core_ns.capture.images import TIFF_SUFFIXES, Size, has_transparency, size_within
from core_ns.capture.mattes import border_of, grown, reaching_border
from core_ns.capture.triangulate import triangulate_points
from core_ns.data.mask_picture import masks_fit_other_picture
from core_ns.data.reader import Bytes, ViewReader
from core_ns.errors import UserError
from core_ns.space.silhouettes import Hull, Silhouettes, depths_in_hull, find_hull
from core_ns.space.subject import MIN_POINTS, Box, cube_in_focus

_LONG_SIDE = 200
_FIRST_PROBES, _FEWEST_PROBES, _MOST_PROBES = 3, 12, 40
_PROBE_BYTES = 6e6
"""Between those counts, files of this size in all are decoded."""
_UNKNOWN = 32
"""An alpha that says neither that a pixel is empty nor that it is filled."""
_CLEAR_BORDER = 0.65
"""With this share of the border empty, the subject is within the frame. It is less where only the sky is."""
_WHOLLY_CLEAR_BORDER = 0.9
_LEAST_FLAT_BORDER = 0.1
_RIPPLE_LEVELS, _SUBJECT_LEVELS = 10, 48
_LEAST_CORNERS, _RARE_CORNERS = 0.3, 0.05
"""The share of the upper corners that is empty around a subject that crosses the frame, and behind passers-by."""
_DOWNWARD, _DOWNWARD_OF_MASKS, _DOWNWARD_AROUND_BUST = 0.05, 0.35, 0.2
"""The share of emptiness below the horizon that no sky has, and no mask of a sky with passers-by before it."""
_ONE_SIDE = 0.98
"""The length of the mean of the cameras' axes."""
_RECTANGLE = 0.93
_EXPLAINED, _MOSTLY_EXPLAINED = 0.95, 0.4
_SMALL_SUBJECT = 0.4
_MOST_HIDDEN_RIM, _MOST_UNEVEN = 0.25, 0.08
_RIM_WIDTH, _EMPTY_BESIDE_RIM = 6, 0.3
"""Within so many 64ths of the border, a picture meets its rim along a line with less than this share empty."""
_THIN_FRAME = 0.2
"""The share of a picture that is too little to carve a hull."""
_MATCHING_SIDE = 320
_LEAST_FITTING_MATCHES = 0.2
_ON_SURFACE, _SURFACE_HEIGHT, _SURFACE_DEPTH = 0.7, 0.015, 0.07
"""This share of an object's matched features lies at most so far outside or inside the nearest outline."""


@dataclass(frozen=True)
class Background:
    """What was decided about a capture's training views. It holds for the held-out ones too."""

    has_alpha: bool = False
    """Whether the dataset gives RGBA."""
    is_cut_out: bool = False
    masks_keep_subject: bool = False
    """Whether the masks become alpha."""
    backdrop: list[int] | None = None
    """The flat colour that is taken for transparent."""
    hides_blanks: bool = False
    """Whether transparent pixels are left out of training."""
    masks_fit_other_picture: bool = False
    """Whether the masks of turned photos were drawn on the picture that was not posed."""
    box: Box | None = None
    """Holds a cut-out's subject."""
    passed_over: str | None = None
    """Names what --cut-out True would have taken for an outline."""

    def metadata(self) -> dict[str, Any]:
        """In plain values."""
        entries = {name: value for name, value in vars(self).items() if name not in ("box", "passed_over")}
        return entries | {"subject_box": self.box and [self.box.center.tolist(), self.box.half_size.tolist()]}

    @property
    def colour(self) -> torch.Tensor | None:
        """[3]: what transparent pixels are shown on, if there are any."""
        return torch.tensor(self.backdrop or [255] * 3) / 255 if self.has_alpha else None

    def applied_to(self, outputs: DataparserOutputs) -> DataparserOutputs:
        """A stock dataparser's outputs, to be read with this background and in sRGB."""
        outputs = _with_pictures(outputs)
        return replace(
            outputs,
            alpha_color=self.colour if self.backdrop else outputs.alpha_color,
            metadata={**outputs.metadata, **self.metadata()},
        )

    def describe(self) -> list[str]:
        """What was decided, unless there was nothing to decide."""
        if self.masks_keep_subject:
            return ["The masks outline one object, so what they hide is empty space"]
        if self.is_cut_out:
            return [f"The {self.outline_name} are taken for empty space"] if self.backdrop else []
        lines = [f"The {self.outline_name} are left out of training"] if self.hides_blanks else []
        if self.passed_over:
            lines.append(
                f"The {self.passed_over} do not seem to outline one object. If they do, end the command with: "
                "auto-data --cut-out True"
            )
        return lines

    @property
    def outline_name(self) -> str:
        """What marks the blank pixels, as a plural."""
        if self.backdrop:
            return f"photos' flat #{bytes(self.backdrop).hex()} surroundings"
        return "masks" if self.masks_keep_subject else "photos' transparent parts"


def find_background(outputs: DataparserOutputs, is_cut_out: bool | None = None) -> Background:
    """Judges the training `outputs` of any dataparser, whose z points up. `is_cut_out` overrules the judgement."""
    outputs = _with_pictures(outputs)
    are_turned = masks_fit_other_picture(outputs)
    probes = _Probes(replace(outputs, metadata={**outputs.metadata, "masks_fit_other_picture": are_turned}))
    return replace(_find_meaning(outputs, probes, is_cut_out), masks_fit_other_picture=are_turned)


def _with_pictures(outputs: DataparserOutputs) -> DataparserOutputs:
    """A stock dataparser describes the picture that Pillow gives, and has stood the scene up by its own rule."""
    turned = (*TIFF_SUFFIXES, ".heic", ".heif")
    pictures = ["displayed" if path.suffix.lower() in turned else "stored" for path in outputs.image_filenames]
    return replace(outputs, metadata={"pictures": pictures, **outputs.metadata})


def _find_meaning(outputs: DataparserOutputs, probes: "_Probes", is_cut_out: bool | None) -> Background:
    plain = Background(has_alpha=has_transparency(outputs.image_filenames))
    passed_over = None
    for source, silhouettes in probes.candidates(plain.has_alpha):
        if not _shows_outline(silhouettes, source):
            continue
        meaning, hull = _judge(silhouettes, source, is_cut_out, probes.matched_points)
        if meaning == "empty":
            box = _choose_box(outputs, probes.rig, hull, silhouettes.is_framed)
            return replace(source, has_alpha=True, is_cut_out=True, box=box)
        if meaning == "unknown" and not source.masks_keep_subject:
            plain = replace(source, has_alpha=False, hides_blanks=True)
        # Many photos have a few clipped highlights.
        if not source.backdrop or np.mean([empty.mean() for empty in silhouettes.empty]) > _THIN_FRAME:
            passed_over = passed_over or source.outline_name
    if is_cut_out:
        raise UserError(
            f"The photos in {outputs.image_filenames[0].parent} have no transparency, masks or flat backdrop to cut "
            "along. Leave out --cut-out."
        )
    return replace(plain, passed_over=passed_over if is_cut_out is None else None)


class _Probes:
    """A few views at a small size."""

    def __init__(self, outputs: DataparserOutputs) -> None:
        self._reader, self._outputs = ViewReader(outputs), outputs
        kept = np.flatnonzero(~find_strays(Rig.from_cameras(outputs.cameras).origins))
        self.rig = Rig.from_cameras(outputs.cameras[torch.from_numpy(kept)])
        views = kept[some_views(len(kept), _MOST_PROBES).numpy()].tolist()
        file_size = np.mean([outputs.image_filenames[view].stat().st_size for view in views])
        self._views = views[: max(int(_PROBE_BYTES / file_size), _FEWEST_PROBES)]

    def _read(self, read: Callable[..., Any], views: list[int], *options: str) -> list[Any]:
        def small(view: int) -> Any:
            return read(view, size_within(self._reader.sizes[view], _LONG_SIDE), *options)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(small, views))

    def candidates(self, has_alpha: bool) -> Iterator[tuple[Background, Silhouettes]]:
        """Each thing that might outline an object, and the silhouettes that it gives."""
        reader, views = self._reader, self._views
        if has_alpha:
            alphas = self._read(reader.photo, views, "A")
            yield Background(has_alpha=True), self._silhouettes(views, alphas, with_masks=True)
        masks = dict(zip(views, self._read(reader.subject_mask, views), strict=True))
        masks = {view: mask for view, mask in masks.items() if mask is not None}
        if 2 * len(masks) > len(views):
            yield Background(masks_keep_subject=True), self._silhouettes(list(masks), list(masks.values()), False)
        if not has_alpha and _flat_colour(photos := self._read(reader.photo, views[:_FIRST_PROBES])):
            photos += self._read(reader.photo, views[_FIRST_PROBES:])
            if colour := _flat_colour(photos):
                alphas = [_rough_alpha(photo, colour) for photo in photos]
                yield Background(backdrop=colour), self._silhouettes(views, alphas, with_masks=True)

    def matched_points(self) -> Array:
        """[P, 3]: the features that neighbouring photos have in common. There are none if the poses are rough."""
        cameras = self._outputs.cameras[torch.tensor(self._views)]
        cameras.rescale_output_resolution(_MATCHING_SIDE / torch.maximum(cameras.width, cameras.height))

        def grey(index: int, size: Size) -> Bytes:
            # A transparent pixel may still hold the colour of the room.
            pixels = self._reader.photo(
                view := self._views[index], size_within(self._reader.sizes[view], max(size)), "RGBA"
            )
            shown = np.where(pixels[..., 3] > 127, cv2.cvtColor(pixels, cv2.COLOR_RGBA2GRAY), np.uint8(0))
            return np.asarray(cv2.resize(shown, size, interpolation=cv2.INTER_CUBIC))

        return triangulate_points(cameras, grey, _LEAST_FITTING_MATCHES)

    def _silhouettes(self, views: list[int], alphas: list[Bytes], with_masks: bool) -> Silhouettes:
        masks = self._read(self._reader.mask, views) if with_masks and self._reader.has_masks else [True] * len(views)
        turns = upright_turns(self._outputs)
        levels = [
            np.rot90(np.where(mask, alpha, _UNKNOWN), -turns[view]).copy()
            for view, alpha, mask in zip(views, alphas, masks, strict=True)
        ]
        return Silhouettes(
            upright_cameras(self._outputs)[torch.tensor(views)],
            empty=[each < _UNKNOWN / 2 for each in levels],
            filled=[each > 2 * _UNKNOWN for each in levels],
        )


def _flat_colour(photos: list[Bytes]) -> list[int] | None:
    """The colour that a fair part of the borders has exactly, as no photographed surface does."""
    border = np.concatenate([border_of(photo) for photo in photos])
    # JPEG's ripples around black or white count as one colour.
    snapped = border.copy()
    snapped[border.max(axis=-1) <= _RIPPLE_LEVELS / 2] = 0
    snapped[border.min(axis=-1) >= 255 - _RIPPLE_LEVELS / 2] = 255
    colours, counts = np.unique(snapped, axis=0, return_counts=True)
    if counts.max() <= _LEAST_FLAT_BORDER * len(border):
        return None
    return np.median(border[(snapped == colours[counts.argmax()]).all(axis=-1)], axis=0).round().astype(int).tolist()


def _rough_alpha(photo: Bytes, colour: list[int]) -> Bytes:
    """The outline against a backdrop, with no margin for JPEG's ripples."""
    difference = np.abs(photo - np.array(colour)).max(axis=-1)
    alpha = np.where(difference > _SUBJECT_LEVELS, 255, _UNKNOWN).astype(np.uint8)
    alpha[reaching_border(difference <= _RIPPLE_LEVELS)] = 0
    return alpha


def _shows_outline(silhouettes: Silhouettes, source: Background) -> bool:
    is_any_filled = source.has_alpha or any(filled.any() for filled in silhouettes.filled)
    return is_any_filled and any(empty.any() for empty in silhouettes.empty)


def _judge(
    silhouettes: Silhouettes, source: Background, is_cut_out: bool | None, matched_points: Callable[[], Array]
) -> tuple[Literal["empty", "unknown", "scenery"], Hull | None]:
    """What the empty pixels are. As "scenery", such as a sky, they are learnt like any other."""
    squares = [cv2.resize(np.float32(1) * empty, (64, 64), interpolation=cv2.INTER_AREA) for empty in silhouettes.empty]
    usual = np.mean(squares, axis=0)
    if is_cut_out:
        return "empty", find_hull(silhouettes)
    border, corners = border_of(usual).mean(), usual[:4, [0, 1, 2, 3, -4, -3, -2, -1]].mean()
    is_clear, rims = border > _CLEAR_BORDER, _count_rims(usual)
    if _is_blank_frame(usual, silhouettes, source) or (
        is_clear and (_shows_rectangles(silhouettes) or (rims > 2 and source.has_alpha))
    ):
        # A ball or a can has the outline of a picture in a frame, so what the photos show must decide.
        hull = find_hull(silhouettes) if is_cut_out is None else None
        is_presumed = source.has_alpha and is_clear and _are_perspective(silhouettes)
        if hull and _holds_content(hull, silhouettes, matched_points, is_presumed, usual.mean()):
            return "empty", hull
        return "unknown", None
    if rims and not source.has_alpha:
        border = border_of(usual[_RIM_WIDTH:-_RIM_WIDTH, _RIM_WIDTH:-_RIM_WIDTH]).mean()
    if is_cut_out is None:
        if border > (_CLEAR_BORDER if source.has_alpha else _WHOLLY_CLEAR_BORDER):
            return "empty", find_hull(silhouettes)
        if _may_be_object(silhouettes, source, border, corners):
            hull = find_hull(silhouettes)
            if border > _CLEAR_BORDER:
                is_object = hull is None or hull.explained > _MOSTLY_EXPLAINED
            else:
                # Clipped highlights or shadows carve little, and leave a hull that swallows the cameras.
                is_object = hull is not None and hull.explained > _EXPLAINED and (source.has_alpha or hull.is_apart)
            if is_object:
                return "empty", hull
    return "unknown" if source.has_alpha and corners < _RARE_CORNERS else "scenery", None


def _holds_content(
    hull: Hull, silhouettes: Silhouettes, matched_points: Callable[[], Array], is_presumed: bool, blank_share: float
) -> bool:
    """Whether what the photos show is the surface of `hull`. With too few features, `is_presumed` decides."""
    if not hull.is_apart and blank_share < _THIN_FRAME:
        return False
    if not is_presumed and (not hull.is_sound or not hull.is_apart or _face_one_way(silhouettes)):
        return False
    points = matched_points()
    if len(points) < MIN_POINTS:
        return is_presumed
    # An object whose outline never changes is its own hull. A scene has much deep inside that, and much outside.
    depths = depths_in_hull(silhouettes, points)
    return bool(((depths > -_SURFACE_HEIGHT) & (depths < _SURFACE_DEPTH)).mean() > _ON_SURFACE)


def _face_one_way(silhouettes: Silhouettes) -> bool:
    """From one side, any outlines fit some hull."""
    return bool(np.linalg.norm(Rig.from_cameras(silhouettes.cameras).axes.mean(0)) > _ONE_SIDE)


def _are_perspective(silhouettes: Silhouettes) -> bool:
    return bool((silhouettes.cameras.camera_type == CameraType.PERSPECTIVE.value).any())


def _count_rims(usual: NDArray[np.float32]) -> int:
    """How many sides have a thin empty strip along the picture, as undistortion leaves."""
    sides = [np.rot90(usual, turns)[: _RIM_WIDTH + 1].mean(axis=1) for turns in range(4)]
    return sum(bool(lines.min() < _EMPTY_BESIDE_RIM and lines[0] > lines.min() + _EMPTY_BESIDE_RIM) for lines in sides)


def _may_be_object(silhouettes: Silhouettes, source: Background, border: float, corners: float) -> bool:
    """From the shares of the `border` and of the upper `corners` that are empty, and from where the sky would be."""
    if border <= _CLEAR_BORDER:
        # A subject that crosses the frame still leaves its upper corners free, and passers-by seldom reach those.
        if corners <= (_RARE_CORNERS if source.has_alpha else _LEAST_CORNERS):
            return False
        if not source.has_alpha and _face_one_way(silhouettes):
            return False
    least_of_masks = _DOWNWARD_AROUND_BUST if border > _CLEAR_BORDER else _DOWNWARD_OF_MASKS
    return _downward_share(silhouettes) > (least_of_masks if source.masks_keep_subject else _DOWNWARD)


def _shows_rectangles(silhouettes: Silhouettes) -> bool:
    """Whether most views show a large upright rectangle, as a steadied video does within its moving margins."""

    def is_rectangle(shown: NDArray[np.bool_]) -> bool:
        return bool(shown.mean() > 0.5 and shown.sum() > _RECTANGLE * shown.any(0).sum() * shown.any(1).sum())

    return bool(np.mean([is_rectangle(~empty) for empty in silhouettes.empty]) > 0.7)


def _is_blank_frame(usual: NDArray[np.float32], silhouettes: Silhouettes, source: Background) -> bool:
    """Whether all views are empty in the same places around a picture: black bars, or the corners of a fisheye."""
    always = usual > 0.9
    rim = (grown(np.uint8(1) * always, 3) > 0) & (grown(np.uint8(1) * always) == 0)
    # An object's outline moves from view to view.
    if not rim.any() or usual[rim].mean() > _MOST_HIDDEN_RIM:
        return False
    if not _are_perspective(silhouettes):
        return bool(np.abs(np.argwhere(always).mean(axis=0) / 63 - 0.5).max() < 0.15)
    flipped, sides = always[::-1, ::-1], (always[0], always[-1], always[:, 0], always[:, -1])
    if source.backdrop and 2 * (always & flipped).sum() < always.sum() and not any(side.all() for side in sides):
        return False  # a patch to one side, such as a window that is too bright
    # A vase on a turntable has one outline too, but does not fill the frame, or is not the same upside down.
    is_even = (always != flipped).mean() < _MOST_UNEVEN
    spans_frame = any((~always[[0, -1]]).any(axis=1).all() for always in (always, always.T))
    return bool(is_even and (spans_frame or always.mean() < 0.4))


def _downward_share(silhouettes: Silhouettes) -> float:
    """How much of the emptiness that reaches the top of the pictures lies below the horizon."""
    regions = [reaching_border(empty, top_only=True) for empty in silhouettes.empty]
    _, directions = silhouettes.rays(regions, 500)
    dip = min(0.05, float(np.median(Rig.from_cameras(silhouettes.cameras).half_angles)) / 4)
    return int((directions[:, 2] < -dip).sum()) / max(len(directions), 1)


def _choose_box(outputs: DataparserOutputs, rig: Rig, hull: Hull | None, is_framed: bool) -> Box | None:
    stated, cube = Box.around(outputs.scene_box.aabb.double().numpy()), cube_in_focus(rig)
    cube = cube and cube.snapped_to(stated)
    if hull is None:
        return cube
    box = replace(hull.box, half_size=hull.box.half_size + hull.margin)
    if cube is None:
        return box
    if not hull.is_sound:  # what fits in the pictures fits in the cube, however imprecise the poses are
        return cube if is_framed else cube.joined(box)
    # A capture that is framed as the Blender scenes are keeps their box.
    is_held = cube.holds(hull.core if is_framed else hull.box)
    return cube if cube is stated and is_held and box.reach > _SMALL_SUBJECT * cube.reach else box
