import json
import sys

import pytest

from benchmarks.blender import link_copies
from benchmarks.process import CannotMeasure, run_measured
from benchmarks.report import markdown_tables
from tests.core_ns.toy_method import write_capture


def test_the_table_marks_missed_targets():
    results = {
        "a": {"psnr": 30.0, "psnr_target": 31.0, "seconds": 55.0, "seconds_target": 60.0},
        "b": {"seconds": 1234.5, "seconds_target": 900.0, "note": "slow"},
        "c": {"commands": {"ns-eval": {"seconds": 123.4, "memory_gb": 1.0}, "a step": {"seconds": 0.0512}}},
    }
    assert markdown_tables(results).splitlines() == [
        "| case | PSNR, dB | time, s | note |",
        "| --- | --- | --- | --- |",
        "| a | 30.00 (31.00, **missed**) | 55 (60) |  |",
        "| b |  | 1234 (900, **missed**) | slow |",
        "",
        "| seconds (GB) | c |",
        "| --- | --- |",
        "| ns-eval | 123 (1.0) |",
        "| a step | 0.051 |",
    ]


def test_a_command_is_measured_and_its_failure_names_the_log(tmp_path):
    log = tmp_path / "log"
    assert run_measured(log, sys.executable, "-c", "print(len(b'x' * 10**8))").memory_gb > 0.1
    assert log.read_text().endswith("100000000\n")
    with pytest.raises(CannotMeasure, match="status 3, see .*log"):
        run_measured(log, sys.executable, "-c", "raise SystemExit(3)")


def test_copies_multiply_only_the_training_views(tmp_path):
    folder = tmp_path / "copies"
    assert link_copies(folder, write_capture(tmp_path / "scene", side=8, views=3), 10) == 30 * 8 * 8 * 4
    for split, count in (("train", 30), ("test", 2)):
        frames = json.loads((folder / f"transforms_{split}.json").read_text())["frames"]
        assert sum((folder / f"{frame['file_path']}.png").is_file() for frame in frames) == count
