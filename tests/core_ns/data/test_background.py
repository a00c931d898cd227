import json
import shutil

import numpy as np
import pytest
import torch
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image

from benchmarks.camera_noise import BARF_NOISE, BLENDER_NOISE, TwistNoise
from core_ns.cameras.lens import parse_lens
from core_ns.capture.images import UNSURE_ALPHA
from core_ns.capture.mattes import backdrop_alpha, cut_along_mask
from core_ns.data.dataset import CaptureDataset
from core_ns.datamanager import FastDataManagerConfig
from core_ns.demo.generate import GOLDEN_ANGLE, look_at
from core_ns.demo.photos import Photographer
from core_ns.demo.scene import DemoScene
from core_ns.space.choose_layout import choose_layout
from tests.core_ns.captures import assert_same, editing, parse, refused, tiny

SIZE = 48, 40
FRAMINGS = {
    # distance, half of the view at the subject, spread of the aims, lowest and highest elevation
    "whole": (4, 1.6, 0, (0, 60)),
    "small": (12, 9, 0, (0, 60)),
    "long lens": (50, 0.65, 0, (0, 60)),
    "low ring": (4, 0.8, 0, (0, 10)),
    "close-ups": (2.8, 0.6, 0.6, (10, 60)),
    "scenery": (3.2, 1.9, 0, (3, 20)),
}


def photograph(folder, framing):
    """Writes the poses, and returns the RGBA photos with the points that they show."""
    distance, half_view, spread, elevations = FRAMINGS[framing]
    keys = {"w": SIZE[0], "h": SIZE[1], "fl_x": SIZE[0] / 2 * distance / half_view}
    photographer = Photographer(DemoScene("unbounded" if framing == "scenery" else "orbit"), parse_lens(keys, SIZE))
    frames, photos, points, random = [], [], [], np.random.default_rng(0)
    for number, elevation in enumerate(np.radians(np.linspace(*elevations, 24))):
        angle, aim = GOLDEN_ANGLE * number, random.uniform(-spread, spread, 3) * [1, 1, 0.5]
        outward = np.array([np.cos(angle) * np.cos(elevation), np.sin(angle) * np.cos(elevation), np.sin(elevation)])
        pose = look_at(aim + distance * outward, aim)
        frames.append({"file_path": f"images/{number:02d}", "transform_matrix": pose.tolist()})
        seen, depth = photographer.surface(pose)
        photos.append(photographer.photo(pose))
        if framing == "scenery":
            photos[-1][..., 3] = 255 * np.isfinite(depth)
        points.append(seen[np.isfinite(depth)])
    (folder / "transforms.json").write_text(json.dumps(keys | {"frames": frames}))
    return np.stack(photos), np.concatenate(points)


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    made = {}

    def capture(folder, framing):
        if framing not in made:
            source = tmp_path_factory.mktemp("poses")
            made[framing] = source, *photograph(source, framing)
        shutil.copy(made[framing][0] / "transforms.json", folder)
        return made[framing][1].copy(), made[framing][2]

    return capture


def save(folder, photos, masks=None, suffix=".png"):
    for name, images in (("images", photos), ("masks", masks)):
        (folder / name).mkdir()
        for number, image in enumerate([] if images is None else images):
            Image.fromarray(image).save(folder / name / f"{number:02d}{suffix}", quality=90)
    if masks is not None:
        with editing(folder) as content:
            for number, frame in enumerate(content["frames"][: len(masks)]):
                frame["mask_path"] = f"masks/{number:02d}{suffix}"


def on(photos, background):
    alpha = photos[..., 3:] / 255
    return (photos[..., :3] * alpha + (1 - alpha) * background).round().astype(np.uint8)


def save_as(folder, photos, form):
    room = np.random.default_rng(0).integers(60, 120, (*SIZE[::-1], 3))
    if form == "alpha":
        save(folder, photos)
    elif form == "masks":
        save(folder, on(photos, room), photos[..., 3] > 127)
    elif form == "soft masks":
        save(folder, on(photos, room), photos[..., 3].clip(3, 254))
    else:
        save(folder, on(photos, 255 * ("white" in form)), suffix=".jpg" if "JPEG" in form else ".png")


def in_model_frame(outputs, points):
    transform = outputs.dataparser_transform.numpy()
    return outputs.dataparser_scale * (points @ transform[:, :3].T + transform[:, 3])


@pytest.mark.parametrize(
    ("framing", "form"),
    [("whole", form) for form in ("masks", "soft masks", "white", "black", "white JPEG")]
    + [("small", "alpha"), ("low ring", "alpha"), ("low ring", "masks")]
    + [(framing, form) for framing in ("long lens", "close-ups") for form in ("alpha", "masks", "white")],
)
def test_an_isolated_object_is_a_cut_out_in_a_box_that_holds_it(tmp_path, captured, framing, form):
    photos, points = captured(tmp_path, framing)
    save_as(tmp_path, photos, form)
    outputs = parse(tmp_path, train_on_all=True)
    dataset, layout = CaptureDataset(outputs), choose_layout(outputs)
    assert dataset.is_cut_out and dataset.has_alpha and not dataset.has_masks and layout.kind == "box"
    points = in_model_frame(outputs, points)
    canonical = points @ layout.to_canonical[:, :3].numpy().T + layout.to_canonical[:, 3].numpy()
    assert np.abs(canonical).max() <= 1
    assert 0.3 < np.abs(points).max() <= 1, "the exporters' cube holds the subject, and is not wasted"

    shown = torch.stack([dataset[index]["image"] for index in range(len(dataset))]).numpy() * 255
    errors = np.abs(shown - on(photos, 0 if form == "black" else 255))[np.isin(photos[..., 3], (0, 255))]
    assert errors.mean() < (8 if "JPEG" in form else 1)
    alpha = np.stack([dataset.get_numpy_image(index)[..., 3] for index in range(len(dataset))])
    assert (alpha[photos[..., 3] == 255] > 127).mean() > 0.995
    assert (alpha[photos[..., 3] == 0] == 255).mean() < 0.01


@pytest.mark.parametrize(
    ("framing", "form", "noise", "least_share"),
    [
        ("whole", "alpha", BLENDER_NOISE, 0.5),
        ("whole", "white", BARF_NOISE, 0.5),
        ("close-ups", "alpha", BLENDER_NOISE, 0.5),
        # Turned on the spot, a camera's rays miss the subject by about its size.
        ("whole", "masks", TwistNoise(0.15, in_camera_frame=True), 0.33),
    ],
)
def test_perturbed_cameras_neither_hide_a_cut_out_nor_inflate_its_box(
    tmp_path, captured, framing, form, noise, least_share
):
    photos, points = captured(tmp_path, framing)
    save_as(tmp_path, photos, form)
    with editing(tmp_path) as content:
        for frame in content["frames"]:
            frame["fl_x"] = frame["fl_y"] = content["fl_x"]
        noise.perturb(content["frames"], np.random.default_rng(0))
    outputs = parse(tmp_path, train_on_all=True)
    assert CaptureDataset(outputs).is_cut_out
    assert least_share < np.abs(in_model_frame(outputs, points)).max() <= 1


def test_a_bottle_that_crosses_the_frame_is_no_picture_between_bars(tmp_path, captured):
    captured(tmp_path, "low ring")
    rows, columns = np.indices(SIZE[::-1])
    bottle = np.abs(columns - 23.5) < np.where(rows < 16, 4, 12)
    save(tmp_path, [np.uint8([40, 120, 60]) * bottle[..., None]] * 24)
    assert CaptureDataset(parse(tmp_path)).is_cut_out


def photograph_turned_shape(folder, radii, size, focal, contrast):
    """Writes the poses of a level orbit, and returns RGBA photos of an ellipsoid. A tall one is a can."""
    random, frames, photos = np.random.default_rng(0), [], []
    waves, tints = 9 * random.normal(size=(3, 24)), random.normal(size=(24, 3)) / 3
    rows, columns = np.indices(size[::-1]) + 0.5
    local = np.dstack([columns - size[0] / 2, size[1] / 2 - rows, np.full(rows.shape, -focal)]) / focal
    for number, angle in enumerate(np.radians(np.arange(0, 360, 18))):
        pose = look_at(origin := 4 * np.array([np.cos(angle), np.sin(angle), 0]), np.zeros(3))
        frames.append({"file_path": f"images/{number:02d}", "transform_matrix": pose.tolist()})
        start, steps = origin / radii, local @ pose[:3, :3].T / radii
        square, along = np.square(steps).sum(-1), steps @ start
        root = along**2 - square * (start @ start - 1)
        points = (start - ((along + np.sqrt(root.clip(0))) / square)[..., None] * steps) * radii
        colours = 128 + contrast * np.tanh(np.sin((points @ waves).astype(np.float32)) @ tints)
        photos.append(np.dstack([colours, 255 * (root > 0)]).astype(np.uint8))
    (folder / "transforms.json").write_text(json.dumps({"w": size[0], "h": size[1], "fl_x": focal, "frames": frames}))
    return np.stack(photos)


@pytest.mark.parametrize(
    ("radii", "focal", "contrast", "form"),
    [((1, 1, 1), 166, 0, "alpha"), ((1, 1, 1), 166, 100, "white"), ((0.5, 0.5, 99), 220, 100, "alpha")],
    ids=["a plain ball that fills the picture", "a ball on white", "a can that crosses the frame"],
)
def test_a_round_object_is_no_picture_in_a_frame(tmp_path, radii, focal, contrast, form):
    save_as(tmp_path, photograph_turned_shape(tmp_path, radii, (96, 96), focal, contrast), form)
    outputs = parse(tmp_path, train_on_all=True, check_poses=False)
    assert CaptureDataset(outputs).is_cut_out
    assert np.abs(in_model_frame(outputs, np.diag(radii)[:2])).max() <= 1


@pytest.mark.parametrize("level", [250, 4])
def test_a_backdrop_that_is_nearly_white_or_black_is_empty(tmp_path, captured, level):
    photos, _ = captured(tmp_path, "whole")
    save(tmp_path, on(photos, level))
    outputs = parse(tmp_path, train_on_all=True)
    assert outputs.metadata["backdrop"] == [level] * 3
    assert (CaptureDataset(outputs).get_numpy_image(0)[photos[0, ..., 3] == 0, 3] == 0).mean() > 0.8


@pytest.mark.parametrize("form", ["masks", "white"])
def test_the_run_names_the_flag_where_it_passes_over_an_outline(tmp_path, captured, capsys, form):
    save_as(tmp_path, captured(tmp_path, "scenery")[0], form)
    assert not parse(tmp_path).metadata["is_cut_out"]
    assert "auto-data --cut-out True" in capsys.readouterr().out
    assert parse(tmp_path, cut_out=form == "masks").metadata["is_cut_out"] == (form == "masks")
    assert "--cut-out" not in capsys.readouterr().out


def passers_by(count):
    """True where someone stands, from the bottom of the picture up to a head."""
    hidden, random = np.zeros((24, *SIZE[::-1]), dtype=bool), np.random.default_rng(1)
    for picture in hidden:
        for left, top in random.integers([-4, 6], [44, 24], (count, 2)):
            picture[top:, max(left, 0) : left + 8] = True
    return hidden


@pytest.mark.parametrize(
    "hides",
    ["one passer-by", "a crowd", "the sky", "the sky and a passer-by", "the sky and a strip all round"]
    + ["a bonnet", "a rim", "a rim and one", "margins"],
)
def test_masks_that_hide_part_of_a_scene_leave_it_unknown(tmp_path, captured, hides):
    photos, _ = captured(tmp_path, "scenery")
    rows, columns = np.indices(SIZE[::-1])
    hidden = passers_by(
        {"one passer-by": 1, "a crowd": 5, "the sky and a passer-by": 1, "a rim and one": 1}.get(hides, 0)
    )
    hidden |= (photos[..., 3] == 0) & ("sky" in hides)
    hidden |= np.pad(np.zeros((SIZE[1] - 2, SIZE[0] - 2), dtype=bool), 1, constant_values="strip" in hides)
    hidden |= (rows > 28) & (hides == "a bonnet")
    hidden |= np.hypot(rows - 19.5, columns - 23.5) > {"a rim": 22, "a rim and one": 20}.get(hides, np.inf)
    if hides == "margins":
        shifts = np.random.default_rng(0).integers(-3, 4, (2, 24, 1, 1))
        hidden |= (np.abs(rows - 19.5 - shifts[0]) > 16) | (np.abs(columns - 23.5 - shifts[1]) > 20)
    save(tmp_path, photos[..., :3], ~hidden)
    outputs = parse(tmp_path, train_on_all=True)
    dataset = CaptureDataset(outputs)
    assert not dataset.is_cut_out and not dataset.has_alpha
    np.testing.assert_array_equal(dataset.get_numpy_mask(5), ~hidden[5])


def test_a_crowd_close_to_cameras_that_face_one_way_is_no_outline(tmp_path):
    folder, random = tiny(tmp_path, "forward", size=SIZE), np.random.default_rng(0)
    with editing(folder) as content:
        for number, frame in enumerate(content["frames"]):
            is_hidden = (np.abs(np.arange(SIZE[0]) - random.integers(0, SIZE[0], (3, 1))) < 6).any(axis=0)
            frame["mask_path"] = f"mask_{number}.png"
            Image.fromarray(np.tile(~is_hidden, (SIZE[1], 1))).save(folder / frame["mask_path"])
    assert not CaptureDataset(parse(folder)).is_cut_out


@pytest.mark.parametrize("form", ["alpha", "white", "black"])
def test_a_blank_sky_is_part_of_the_scene(tmp_path, captured, form):
    save_as(tmp_path, captured(tmp_path, "scenery")[0], form)
    dataset = CaptureDataset(parse(tmp_path))
    assert not dataset.is_cut_out and not dataset.has_masks


def test_a_window_that_is_too_bright_is_part_of_the_scene_and_gets_no_word(tmp_path, captured, capsys):
    photos = on(captured(tmp_path, "scenery")[0], np.random.default_rng(0).integers(60, 120, (*SIZE[::-1], 3)))
    photos[:, :3, :24] = 255
    save(tmp_path, photos)
    assert not CaptureDataset(parse(tmp_path)).has_masks
    assert "surroundings" not in capsys.readouterr().out


@pytest.mark.parametrize("blank", ["black bars", "transparent corners", "erased logo", "erased passers-by"])
def test_blanks_in_photos_of_a_scene_are_not_learnt(tmp_path, captured, blank):
    photos, _ = captured(tmp_path, "scenery")
    rows, columns = np.indices(SIZE[::-1])
    hidden = passers_by(int(blank == "erased passers-by"))
    hidden |= {
        "black bars": np.abs(columns - 23.5) > 12,
        "transparent corners": np.hypot(rows - 19.5, columns - 23.5) > 21,
        "erased logo": (rows < 4) & (columns < 9),
    }.get(blank, False)
    photos[..., 3] = 255 * ~hidden
    save_as(tmp_path, photos, "black" if blank == "black bars" else "alpha")
    dataset = CaptureDataset(parse(tmp_path, train_on_all=True))
    assert not dataset.is_cut_out and not dataset.has_alpha
    mask = dataset.get_numpy_mask(5)
    assert not mask[hidden[5]].any() and mask[~hidden[5]].mean() > 0.8
    batch = FastDataManagerConfig(data=tmp_path).setup().next_train(0)[1]
    assert batch["image"].shape[1] == 3 and "is_unsure" not in batch


def test_a_hand_in_front_of_a_cut_out_stays_masked(tmp_path, captured):
    photos, points = captured(tmp_path, "whole")
    photos[hidden := passers_by(1)] = 200, 150, 120, 255
    save(tmp_path, photos, ~hidden)
    outputs = parse(tmp_path, train_on_all=True)
    dataset = CaptureDataset(outputs)
    assert dataset.is_cut_out and 0.5 < np.abs(in_model_frame(outputs, points)).max() <= 1
    np.testing.assert_array_equal(dataset.get_numpy_mask(5), ~hidden[5])


def test_a_missing_or_failed_mask_costs_no_more_than_its_view(tmp_path, captured):
    photos, points = captured(tmp_path, "whole")
    masks = photos[:-1, ..., 3] > 127
    masks[3, :, :24] = False
    save(tmp_path, on(photos, 90), masks)
    outputs = parse(tmp_path, train_on_all=True)
    dataset = CaptureDataset(outputs)
    assert dataset.is_cut_out and np.abs(in_model_frame(outputs, points)).max() <= 1
    assert dataset.get_numpy_mask(0).all() and not dataset.get_numpy_mask(23).any()
    np.testing.assert_array_equal(dataset.posed_mask(0), masks[0])


def test_the_flag_overrules_the_outlines(tmp_path, captured, folder):
    save_as(tmp_path, captured(tmp_path, "whole")[0], "masks")
    dataset = CaptureDataset(parse(tmp_path, cut_out=False))
    assert dataset.has_masks and not dataset.is_cut_out
    with refused("no transparency, masks or flat backdrop"):
        parse(folder, cut_out=True)


def test_a_stock_parser_gets_the_same_judgement(tmp_path, captured):
    save_as(tmp_path, captured(tmp_path, "whole")[0], "black")
    with editing(tmp_path) as content:
        content |= {"fl_y": content["fl_x"], "cx": SIZE[0] / 2, "cy": SIZE[1] / 2}
        for frame in content["frames"]:
            frame["file_path"] += ".png"
    manager = FastDataManagerConfig(dataparser=NerfstudioDataParserConfig(data=tmp_path)).setup()
    assert manager.train_dataset.is_cut_out and manager.choose_layout().kind == "box"
    assert_same(manager.eval_dataset[0]["image"][0, 0], torch.zeros(3))
    batch = manager.next_train(0)[1]
    assert batch["is_unsure"].any() and (batch["image"][batch["is_unsure"][:, 0], 3] < 1).all()


def test_with_no_findings_the_files_are_read_as_they_are(tmp_path, captured):
    photos, _ = captured(tmp_path, "whole")
    save_as(tmp_path, photos, "masks")
    outputs = parse(tmp_path, train_on_all=True)
    outputs.metadata = {}
    dataset = CaptureDataset(outputs)
    np.testing.assert_array_equal(dataset.get_numpy_image(0), Image.open(tmp_path / "images/00.png"))
    np.testing.assert_array_equal(dataset.get_numpy_mask(0), photos[0, ..., 3] > 127)


def test_a_patch_of_the_backdrops_colour_is_left_undecided():
    photo = np.full((30, 30, 3), 255, dtype=np.uint8)
    photo[5:25, 5:25], photo[12:18, 12:18] = 100, 255
    alpha = backdrop_alpha(photo, [255] * 3)
    assert (alpha[0, 0], alpha[8, 8], alpha[15, 15]) == (0, 255, UNSURE_ALPHA)


def test_the_background_leaves_no_fringe_along_a_mask():
    photo = np.full((8, 8, 3), (0, 200, 0), dtype=np.uint8)
    photo[:, :4], photo[:, 4] = (200, 0, 0), (120, 80, 0)
    cut = cut_along_mask(photo, np.tile(np.uint8(255) * (np.arange(8) <= 4), (8, 1)))
    assert cut[4, 4].tolist() == pytest.approx([200, 0, 0, 153], abs=8)
    assert cut[4, 3].tolist() == [200, 0, 0, 255] and cut[4, 5, 3] == 0
