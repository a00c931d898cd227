import numpy as np
import pytest
from PIL import Image

from core_ns.demo.scene import DemoScene
from core_ns.demo.shapes import Block, Cylinder, Sphere, column
from tests.core_ns.captures import parse, tiny


@pytest.mark.parametrize(
    ("shape", "entry", "distance"),
    [
        (Sphere((0, 0, 0), 1), 4, np.sqrt(41) - 1),
        (Block((0, 0, 0), (2, 1, 1)), 3, 5),
        (Block((0, 0, 0), (1, 2, 1), turn=np.pi / 2), 3, 5),
        (Cylinder((-2, 0, 0), (2, 0, 0), 1), 3, 5),
        (Cylinder((0, 0, -1), (0, 0, 1), 2), 3, 5),
    ],
)
def test_shapes_by_hand(shape, entry, distance):
    assert shape.intersect(column((5, 0, 0)), column((-1, 0, 0))) == pytest.approx(entry)
    assert shape.intersect(column((5, 0, 0)), column((1, 0, 0))) == np.inf
    assert shape.normals(column((5 - entry, 0, 0))).ravel() == pytest.approx([1, 0, 0], abs=1e-6)
    corner = (5, 0, 4) if isinstance(shape, Sphere) else (5, 0, 5)
    assert shape.signed_distance(column(corner)) == pytest.approx(distance)
    assert shape.signed_distance(column((0, 0, 0))) == pytest.approx(-1)


@pytest.mark.parametrize("kind", ["orbit", "forward", "unbounded"])
def test_rays_stop_at_the_first_zero_of_the_distance(kind):
    scene, origin = DemoScene(kind), np.array([1.0, -3.0, 1.5])
    directions = np.random.default_rng(0).uniform(-1, 1, (1000, 3)) - origin
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    distances = scene.ray_distance(origin, directions)
    hits = np.isfinite(distances)
    assert hits.mean() > 0.4
    assert np.abs(scene.signed_distance(origin + distances[hits, None] * directions[hits])).max() < 1e-4
    before = np.linspace(0, 0.999, 50)[:, None] * np.minimum(distances, 8)
    assert scene.signed_distance(origin + before[..., None] * directions).min() > 0


@pytest.mark.parametrize("camera_model", ["pinhole", "distorted", "fisheye", "equirectangular"])
def test_silhouettes_match_the_parsed_cameras(tmp_path, camera_model):
    outputs = parse(tiny(tmp_path, "orbit", num_views=4, size=(96, 48), camera_model=camera_model))
    rays = outputs.cameras.generate_rays(1)
    origins = rays.origins.numpy() / outputs.dataparser_scale - outputs.dataparser_transform[:, 3].numpy()
    hits = np.isfinite(DemoScene().ray_distance(origins, rays.directions.numpy()))
    alpha = np.asarray(Image.open(outputs.image_filenames[1]))[..., 3]
    assert (alpha == 255).sum() > 10
    assert hits[alpha == 255].all() and not hits[alpha == 0].any()
