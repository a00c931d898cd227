import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.backends import DEVICE, FUSED, assert_matches_definition, run_on, with_grads
from tests.camp_ns.rigs import KINDS, optimizer_for, refined_rays, rig, shake


def on_device(size, **settings):
    with torch.device("cpu"):
        cameras = rig(distortion=0.05)
        cameras.fx = cameras.fy = torch.tensor([[70.0], [75], [70], [80], [75], [70]])
        optimizer = shake(optimizer_for(cameras, **settings), size).to(DEVICE)
    optimizer.attach(cameras, is_cut_out=False)
    return optimizer


@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize(("size", "preconditioner"), [(0, "full"), (0.003, "full"), (0.5, "none")])
def test_corrected_rays_and_their_gradients_match_the_definition(kind, size, preconditioner):
    optimizer = on_device(size, parameterisation=kind, preconditioner=preconditioner)
    optimizer.latents.data[:, 9:] /= 10  # a lens that folds over has no one ray for a pixel

    def compute():
        rays = refined_rays(optimizer, 40)
        *outputs, grads = with_grads([rays.origins, rays.directions], optimizer.latents)
        return *outputs, grads / 100

    assert assert_matches_definition(compute)[2][0].ne(0).all()


@pytest.mark.parametrize("size", [1e-5, 3e-4, 0.05])
def test_the_tempered_step_matches_the_definition(size):
    def compute():
        optimizer = on_device(size)
        optimizer.before_step(1)
        optimizer.latents.data += 1e-3 * torch.randn(6, 11)
        optimizer.after_step(1e-3)
        return optimizer.latents.detach() / size

    assert_matches_definition(compute)


def test_a_step_takes_few_operations_and_none_waits_for_the_device():
    optimizer, names = on_device(0.003), []
    rays = run_on(FUSED, lambda: refined_rays(optimizer, 8))

    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            names.extend([] if operation.is_view else [operation.overloadpacket.__name__])
            return operation(*args, **kwargs or {})

    def step():
        with Listing():
            optimizer.before_step(1)
            optimizer.apply_to_raybundle(rays)
            torch.autograd.backward([rays.origins, rays.directions], [rays.directions.detach()] * 2)
            optimizer.after_step(1e-3)

    run_on(FUSED, step)
    assert 0 < len(names) <= 32  # Adam and the field's gradients for the rays take 8 more
    assert not {"_local_scalar_dense", "nonzero", "index", "_to_copy"} & set(names)
