import torch

from tests.commands.plan import PLAN
from tests.commands.processes import PATIENCE_SECONDS
from tests.commands.rank import train_rank
from tests.runs import evaluate, load, parse_config, run_folder


def train_on_two(folder, stop_at, *flags):
    """In spawned processes that are handed the config, as ns-train starts them."""
    folder.mkdir()
    config = parse_config("tensorf-camp", folder, "--timestamp", "now", "--machine.device-type", "cpu", *flags)
    group = torch.multiprocessing.spawn(train_rank, (config, stop_at), nprocs=2, join=False)
    try:
        for process in group.processes:
            process.join(PATIENCE_SECONDS)
        assert [process.exitcode for process in group.processes] == [0, 0]
    finally:
        for process in group.processes:
            process.kill()
    first, second = (torch.load(folder / f"rank-{rank}.pt") for rank in range(2))
    for name, value in first.items():
        assert torch.equal(value, second[name]) if isinstance(value, torch.Tensor) else value == second[name], name
    return run_folder(folder)


def test_two_ranks_stay_identical_across_resizes_a_stop_and_a_resume(capture, trained, tmp_path):
    stopped = train_on_two(tmp_path / "first", 100, "--data", capture, *PLAN)
    assert load(stopped)["step"] == 100
    finished = train_on_two(tmp_path / "second", -1, "--load-dir", stopped)
    assert evaluate(finished)["psnr"] > evaluate(trained)["psnr"] - 0.2
