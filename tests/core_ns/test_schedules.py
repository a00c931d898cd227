import pytest
import torch

from core_ns.schedules import CosineScheduleConfig


@pytest.mark.parametrize("steps", [100, 10_000])
def test_the_shape_follows_the_length_of_the_run(steps):
    factor = CosineScheduleConfig(warmup=0.2, final=0.1, planned_steps=steps).rate_factor
    at_fractions = [factor(round(fraction * steps)) for fraction in (0.1, 0.2, 0.6, 1, 2)]
    assert at_fractions == pytest.approx([0.5, 1, 0.55, 0.1, 0.1], abs=0.051)
    assert factor(0) > 0


@pytest.mark.parametrize("warmup", [0, 0.01, 1])
def test_a_run_of_one_step_has_the_full_rate(warmup):
    assert CosineScheduleConfig(warmup=warmup, planned_steps=1).rate_factor(0) == 1


def test_the_state_holds_only_plain_values(tmp_path):
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=2.0)
    scheduler = CosineScheduleConfig(final=0.0, planned_steps=2).setup().get_scheduler(optimizer, 2.0)
    optimizer.step()
    scheduler.step()
    torch.save([optimizer.state_dict(), scheduler.state_dict()], tmp_path / "state")
    assert torch.load(tmp_path / "state", weights_only=True)[0]["param_groups"][0]["lr"] == pytest.approx(1)
