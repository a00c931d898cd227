"""Runs an op on its kernels and on its PyTorch definition."""

import os
import sys

import torch

from core_ns.kernels.launch import force_backend

IS_SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
DEVICE = torch.device("cuda" if torch.cuda.is_available() and not IS_SIMULATED else "cpu")
FUSED = "cuda" if IS_SIMULATED else DEVICE.type
if IS_SIMULATED:
    sys.setswitchinterval(2e-4)  # the simulator waits for its threads in a busy loop


def run_on(backend, compute):
    """The results of `compute`, which makes its own input from the same seed each time."""
    torch.manual_seed(0)
    with force_backend(backend), DEVICE:
        return compute()


def assert_matches_definition(compute, tolerance=1e-4):
    fused = run_on(FUSED, compute)
    torch.testing.assert_close(fused, run_on("torch", compute), rtol=tolerance, atol=tolerance)
    return fused


def with_grads(outputs, inputs):
    """The outputs, then the gradients of a random weighting of them."""
    loss = sum((output * torch.randn_like(output)).sum() for output in outputs)
    return *outputs, *torch.autograd.grad(loss, inputs, allow_unused=True, materialize_grads=True)
