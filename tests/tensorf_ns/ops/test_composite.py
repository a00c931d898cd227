import math

import pytest
import torch

from core_ns.kernels.buffers import starts_from_counts
from tensorf_ns.ops.composite import blend, choose, median_distance, merge, weigh
from tensorf_ns.ops.march import Samples, StepRule
from tests.backends import FUSED, assert_matches_definition, run_on, with_grads

RULE = StepRule(step=1.0, shift=-2.0, scale=0.4, least_feature=-1e4)


def features_for(depths):
    return (depths / RULE.scale).expm1().log() - RULE.shift


def samples_of(counts):
    counts = torch.tensor(counts, dtype=torch.int64)
    total = int(counts.sum())
    return Samples(
        starts_from_counts(counts), torch.repeat_interleave(counts), torch.arange(total) + 1.0, torch.rand(total, 3)
    )


@pytest.mark.parametrize("counts", [[], [0, 0], [0, 1, 5, 0, 40, 2, 0]], ids=str)
@pytest.mark.parametrize("is_even", [True, False])
def test_forward_and_backward(counts, is_even):
    def compute():
        samples = samples_of(counts)
        samples.lengths = 0.7 if is_even else torch.rand(len(samples.rays)) + 0.5
        features = (3 * torch.randn(len(samples.rays))).requires_grad_()
        weights, opacities, distortions = weigh(features, RULE, samples)
        choice = choose(weights, opacities, samples, torch.rand(len(counts)), 0.1)
        values = torch.rand(len(choice.indices), 3, requires_grad=True)
        outputs = weights, opacities, distortions, blend(weights, values, choice) * opacities[:, None]
        medians = median_distance(weights, opacities, samples)
        return choice.starts, choice.indices, medians, *with_grads(outputs, [features, values])

    assert_matches_definition(compute, 3e-4)


def test_three_samples_by_hand():
    def compute():
        samples = samples_of([3])
        samples.points = torch.tensor([[0, 0, 0], [0.1, 0, 0], [0.4, 0, 0]])
        weights, opacities, distortions = weigh(
            features_for(torch.tensor([math.log(4 / 3), math.log(3), 9])), RULE, samples
        )
        return [*weights, *opacities, *distortions, *median_distance(weights, opacities, samples)]

    distortion = 2 * (0.25 * 0.5 * 0.1 + 0.25 * 0.25 * 0.4 + 0.5 * 0.25 * 0.3)
    assert [float(value) for value in run_on(FUSED, compute)] == pytest.approx(
        [0.25, 0.5, 0.25, 1, distortion, 2], 1e-5
    )


def test_fog_shades_few_samples_and_every_one_in_turn():
    def compute():
        samples = samples_of([50] * 10)
        weights = torch.full((500,), 0.02)
        return choose(weights, torch.ones(10), samples, torch.arange(10) / 10 + 0.05, 0.2)

    choice = run_on(FUSED, compute)
    assert choice.starts.diff().tolist() == [5] * 10
    torch.testing.assert_close(choice.importance_weights.view(10, 50).mean(0).cpu(), torch.ones(50))


@pytest.mark.parametrize("counts", [[], [0], [0, 1, 30, 0, 9]])
def test_merged_samples_keep_their_rays_weight_and_centre(counts):
    def compute():
        samples = samples_of(counts)
        points = samples.points = (0.01 * samples.points + 0.1 * (torch.rand(sum(counts), 1) < 0.1)).cumsum(0)
        weights, opacities, _ = weigh(features_for(0.2 * torch.rand(len(points))), RULE, samples)
        choice = choose(weights, opacities, samples, torch.full_like(opacities, 0.5), 0.02)
        merged, shifts = merge(weights, samples, choice, 0.2, torch.full((3,), 20.0))
        torch.testing.assert_close(
            blend(weights, (points + shifts)[merged.indices], merged),
            blend(weights, points[choice.indices], choice),
        )
        assert len(merged.indices) <= 0.7 * len(choice.indices) and (shifts.abs() < 0.1).all()
        return merged.starts, merged.indices, merged.importance_weights, shifts

    assert_matches_definition(compute)
