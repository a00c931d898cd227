"""A GPU idles while Python issues operations or waits for it, so both are counted, as that path would take them."""

from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fastfields
from core_ns.demo.generate import write_demo_capture
from core_ns.trainer import FastTrainer

SMALL = {"pipeline.model.resolution": 24, "pipeline.samples_per_batch": 1024, "pipeline.model.deferred_shading": True}
WAITS = "_local_scalar_dense", "nonzero", "tolist", "masked_select", "unique"


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view and function.namespace == "aten":
            self.counts[function.__name__.partition(".")[0]] += 1
        return function(*args, **(kwargs or {}))

    @property
    def waits(self):
        return sum(self.counts[name] for name in WAITS)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    for module in ("ops.network", "field.radiance"):
        monkeypatch.setattr(f"tensorf_ns.{module}.backend_for", lambda device: "cuda")
    for module in ("march", "network", "blend_components"):
        monkeypatch.setattr(f"tensorf_ns.ops.{module}.scratch", lambda device, *shape: torch.empty(shape))
    monkeypatch.setattr("tensorf_ns.optimizer.scatter", lambda *arguments: None)  # there, one launch and no operation


@pytest.mark.parametrize("kind", ["orbit", "unbounded"])
@pytest.mark.parametrize(("method", "most"), [("tensorf-vm", 60), ("tensorf-camp", 100)])
def test_a_step_has_few_operations_and_one_wait(method, most, kind, as_on_a_gpu, tmp_path, monkeypatch):
    steps, iterate = [], FastTrainer.train_iteration

    def counted(trainer, step):
        with Operations() as operations:
            steps.append(operations)
            return iterate(trainer, step)

    monkeypatch.setattr(FastTrainer, "train_iteration", counted)
    capture = write_demo_capture(tmp_path / "capture", kind, num_views=12, size=(32, 32))
    fastfields.train(capture, method, steps=4, settings=SMALL, device="cpu")
    assert 30 < steps[2].counts.total() <= most and steps[2].waits == 1


def test_a_frame_waits_at_most_four_times(as_on_a_gpu, tmp_path, monkeypatch):
    capture = write_demo_capture(tmp_path / "capture", num_views=12, size=(32, 32))
    scene, listed = fastfields.train(capture, steps=1, settings=SMALL, device="cpu")._scene, torch.Tensor.tolist
    camera, operations = scene.cameras[:1], Operations()
    monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: operations.counts.update(["tolist"]) or listed(tensor))
    with operations:
        scene.model.get_outputs_for_camera(camera)
    assert 0 < operations.waits <= 4
