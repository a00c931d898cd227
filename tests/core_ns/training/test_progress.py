import io

import torch
from rich.console import Console

from core_ns.system.console import say
from core_ns.training.progress import TrainingProgress


def report(steps, terminal):
    """The output of a run whose steps take a tenth of a second."""
    output = io.StringIO()
    ticks = iter(range(steps + 1))
    console = Console(file=output, force_terminal=terminal, width=120, _environ={})
    progress = TrainingProgress(steps, console, clock=lambda: next(ticks) / 10)
    for step in range(steps):
        progress.update(step + 1, torch.tensor(25.0))
    progress.close()
    return output.getvalue()


def test_a_log_gets_a_few_plain_lines():
    lines = report(600, terminal=False).splitlines()
    assert len(lines) == 5
    assert lines[1] == "Step 151 of 600 (25%), training PSNR 25.00 dB, 100 ms a step, 0:00:45 left"
    assert lines[-1].startswith("Step 600 of 600")


def test_a_terminal_gets_one_line_that_changes():
    output = report(600, terminal=True)
    assert output.count("Step") > 100
    assert output.count("\n") == 1


def test_a_pause_does_not_count_in_the_time_left():
    ticks = iter([0, 1, 2, 2, 1002, 1003])
    progress = TrainingProgress(10, Console(file=io.StringIO()), clock=lambda: next(ticks))
    progress.update(1, 20.0)
    progress.update(2, 20.0)
    with progress.paused():
        pass
    progress.update(3, 20.0)
    assert progress.report(3).time_left.total_seconds() == 7


def test_paths_are_printed_as_they_are(capsys):
    path = "/[red]/:tada:/[/x]" + "/long name" * 30
    say(path)
    assert capsys.readouterr().out == path + "\n"
