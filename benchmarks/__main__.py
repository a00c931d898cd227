"""The benchmark command."""

from __future__ import annotations

import json
import sys
from datetime import datetime
from pathlib import Path

import tyro

from benchmarks.cases import CASES
from benchmarks.measure import Bench, time_stock_step
from benchmarks.process import CannotMeasure
from benchmarks.report import markdown_tables


def main(
    data: Path,
    only: tuple[str, ...] = (),
    output_dir: Path = Path("outputs/benchmarks"),
    stock_step_seconds: float | None = None,
    lpips: bool = True,
    released: Path | None = None,
) -> None:
    """Run the cases of benchmarks/cases.py, add each result to results.json, and print the latest of every case.

    Args:
        data: The folder that holds the scenes, each under its name.
        only: The cases to run, in this order. By default all, which takes most of a day on two cores.
        output_dir: Where results.json, the runs and their logs go.
        stock_step_seconds: Scale the budgets by this step time of the built-in tensorf, instead of measuring it.
        lpips: Score the MPIs by LPIPS too, which needs a download.
        released: A virtual environment with release 0.1.0, for the cases that run it side by side.
    """
    if unknown := [name for name in only if name not in CASES]:
        sys.exit(f"There is no case {', '.join(unknown)}. The cases are: {', '.join(CASES)}")
    data, started = data.absolute(), datetime.now().strftime("%Y-%m-%d_%H%M%S")
    folder = output_dir.absolute() / started
    results_file = output_dir / "results.json"
    history = json.loads(results_file.read_text()) if results_file.exists() else []
    try:
        stock_step_seconds = stock_step_seconds or time_stock_step(data, folder / "stock-step")
    except CannotMeasure as error:
        sys.exit(f"Cannot time the built-in tensorf on {data / 'lego'}: {error}")
    latest = {result["case"]: result for result in history}
    bench = Bench(
        data, output_dir.absolute() / "captures", stock_step_seconds, latest, lpips, released and released.absolute()
    )

    failures = []
    for name in only or CASES:
        print(f"Measuring {name}, with logs in {folder / name}", file=sys.stderr)
        (folder / name).mkdir(parents=True)
        try:
            figures = bench.measure(CASES[name], folder / name)
        except CannotMeasure as error:
            failures.append(f"{name} failed: {error}")
            continue
        bench.results[name] = {"case": name, "started": started, "stock_step_seconds": stock_step_seconds, **figures}
        history.append(bench.results[name])
        results_file.write_text(json.dumps(history, indent=1))

    print(markdown_tables({name: bench.results[name] for name in CASES if name in bench.results}))
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    tyro.cli(main)
