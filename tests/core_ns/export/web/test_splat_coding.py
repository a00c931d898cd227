import gzip
from dataclasses import replace

import numpy as np
import pytest
import torch

from core_ns.export.splats.drawing import rasteriser_for
from core_ns.export.web.splat_coding import code_splats, survey
from tests.core_ns.export.splats.examples import random_pinhole, random_splats

CAMERAS = [random_pinhole(seed) for seed in range(8)]


def error_of(coded, splats, camera):
    """The median, since any rounding may swap two large splats that lie at one depth."""
    pictures = (rasteriser_for(each.as_rows()).draw(camera) for each in (coded.decoded(), splats))
    return torch.sub(*pictures)[..., :3].abs().median()


@pytest.mark.parametrize("degree", [0, 3])
def test_a_finer_coding_is_larger_and_truer_also_from_a_new_side(degree):
    splats = random_splats(2000, degree)
    seen = survey(splats, CAMERAS)
    fine, coarse = (code_splats(splats, seen, error) for error in (0.0005, 0.003))
    assert len(fine.file()) > 1.2 * len(coarse.file())
    assert error_of(fine, splats, random_pinhole(99)) < min(0.6 * error_of(coarse, splats, random_pinhole(99)), 0.002)


def test_the_file_holds_the_codes_as_varints_even_for_a_speck_far_away():
    splats = random_splats(300, 1)
    splats = replace(splats, means=splats.means * torch.logspace(-3, 3.5, 300)[:, None])
    coded, values, value, shift = code_splats(splats, survey(splats, CAMERAS), 1e-5), [], 0, 0
    for byte in gzip.decompress(coded.file()):
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            values.append(value >> 1 ^ -(value & 1))
            value = shift = 0
    columns = np.reshape(values, (-1, 300))
    columns[:3] = columns[:3].cumsum(1)
    np.testing.assert_array_equal(columns, coded.codes)
    assert np.abs(values).max() < 2**30  # the page decodes them in 32 bits
