"""A packed file of format version 1 keeps giving the picture that it gave when it was made."""

from pathlib import Path

import numpy as np
from PIL import Image

import fastfields


def test_version_1_opens_and_draws_as_it_did():
    path = Path(__file__).with_name("version_1.ffscene")
    scene, wanted = fastfields.load(path), np.asarray(Image.open(path.with_suffix(".png"))) / 255
    assert (len(scene.cameras), len(scene.held_out_cameras)) == (16, 2) and wanted.std() > 0.1
    assert -10 * np.log10(np.square(scene.render(scene.held_out_cameras[0]).rgb - wanted).mean()) > 45
