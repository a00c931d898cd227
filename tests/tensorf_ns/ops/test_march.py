import pytest
import torch

from tensorf_ns.field.occupancy import cell_counts, distance_grid
from tensorf_ns.ops.follow import follow_rays
from tensorf_ns.ops.grid import GridLayout
from tensorf_ns.ops.march import StepRule, march, march_definition
from tensorf_ns.ops.march_kernels import CELL, SLOTS
from tensorf_ns.ops.space import BOX, CONTRACT, NDC, Space
from tests.backends import FUSED, IS_SIMULATED, assert_matches_definition, run_on, with_grads

TURNED = (0.8, 0.6, 0, 0.1, -0.6, 0.8, 0, 0, 0, 0, 1.2, -0.1)
SPACES = {
    "box": Space(BOX, TURNED, (1, 1, 1), (-1, -0.7, -0.9), (0.8, 1, 1), 0, 0),
    "contract": Space(CONTRACT, TURNED, (1, 1, 1), (-1.5,) * 3, (1.5,) * 3, 0.5, 0),
    "forward": Space(NDC, (1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 2.5), (1, 1, 1), (-1,) * 3, (1,) * 3, 0, 0),
}
each_space = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
RAYS = 6 if IS_SIMULATED else 200
LAYOUT = GridLayout("vm", (23, 14, 31), 3)
HAZE = StepRule(0.7, 0.0, 1e-3, -1e4)


def scene(space, rule, occupied_share=1.0, count=RAYS, layout=LAYOUT):
    table = torch.randn(layout.texels, layout.rank)
    occupied = torch.rand(cell_counts(layout.size)) < occupied_share
    origins = torch.randn(count, 3) * 0.5 - torch.tensor([0, 0, 2.0])
    directions = torch.nn.functional.normalize(torch.randn(count, 3) * 0.5 - origins, dim=1)
    directions[::5] *= -1
    spans = torch.cat([torch.tensor([0.1, 50]).expand(count, 2), torch.rand(count, 1)], 1)
    return [table, layout, distance_grid(occupied), space, rule, origins, directions, spans]


def assert_same_samples(actual, expected):
    """Rounding may move a sample across a border, so a few rays may differ in their number."""
    is_same = actual.starts.diff() == expected.starts.diff()
    assert is_same.float().mean() >= 0.98
    for name, tolerance in ("points", 2e-4), ("features", 3e-2):
        values = (getattr(samples, name)[is_same[samples.rays]] for samples in (actual, expected))
        torch.testing.assert_close(*values, rtol=0, atol=tolerance)


@each_space
@pytest.mark.parametrize("rule", [HAZE, StepRule(0.3, 0.0, 1e-3, -1e4), StepRule(0.7, -1.0, 0.5, 0.2)], ids=str)
def test_matches_definition(space, rule):
    def compute():
        arguments = scene(space, rule, occupied_share=1.0 if space.kind == CONTRACT or rule.step < 0.5 else 0.4)
        return march(*arguments), march_definition(*arguments, bent_steps=1)

    actual, expected = run_on(FUSED, compute)
    assert len(actual.rays) > 0
    assert rule.step > 0.5 or actual.starts.diff().max() > SLOTS
    assert_same_samples(actual, expected)


@each_space
def test_samples_lie_on_their_rays_one_step_apart(space):
    def compute():
        arguments = scene(space, HAZE)
        samples, (origins, directions) = march(*arguments), arguments[5:7]
        return samples, space.to_unit(origins[samples.rays] + samples.distances[:, None] * directions[samples.rays])

    samples, points = run_on(FUSED, compute)
    torch.testing.assert_close(samples.points, points, rtol=0, atol=1e-5)
    gaps = (points.diff(dim=0) * (points.new_tensor(LAYOUT.size) - 1)).norm(dim=1)[samples.rays.diff() == 0]
    assert gaps.median() == pytest.approx(0.7, abs=0.01)
    assert gaps.max() < (1.5 if space.kind == CONTRACT else 0.71)


@each_space
def test_samples_follow_their_rays(space):
    def compute():
        arguments = scene(space, StepRule(4.0, 0.0, 1e-3, -1e4))
        samples, rays = march_definition(*arguments), [part.requires_grad_() for part in arguments[5:7]]
        return with_grads([follow_rays(samples, space, *rays)], rays)

    assert assert_matches_definition(compute)[1].any()


@pytest.mark.skipif(IS_SIMULATED, reason="needs many rays")
def test_jumps_through_a_contraction_miss_next_to_nothing():
    def compute():
        arguments = scene(SPACES["contract"], HAZE, 0.002, 4000, GridLayout("vm", (60 * CELL,) * 3, 1))
        return len(march(*arguments).rays), len(march_definition(*arguments, bent_steps=1).rays)

    actual, expected = run_on(FUSED, compute)
    assert actual == pytest.approx(expected, rel=0.03)


@each_space
@pytest.mark.parametrize("backend", [FUSED, "torch"])
def test_empty_batches_and_broken_or_missing_rays_give_no_samples(space, backend):
    def compute():
        arguments = scene(space, HAZE, count=5)
        origins, directions, spans = arguments[5:]
        origins[0], directions[1], directions[2], spans[3, :2], spans[4, 1] = torch.nan, torch.nan, 0, 1e10, 0
        return march(*arguments).starts.tolist(), march(*scene(space, HAZE, count=0)).starts.tolist()

    assert run_on(backend, compute) == ([0] * 6, [0])
