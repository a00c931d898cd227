"""Results as Markdown tables."""

from __future__ import annotations

from typing import Any

from benchmarks.areas import all_areas

# Each figure's heading and format.
COLUMNS = {
    "psnr": ("PSNR, dB", ".2f"),
    "psnr_refined": ("refined, dB", ".2f"),
    "rotation_degrees": ("rotation, degrees", ".3f"),
    "placed_percent": ("views placed, %", ".0f"),
    "largest_turn_degrees": ("largest turn, degrees", ".1f"),
    "times_as_fast": ("times as fast", ".1f"),
    "position": ("position", ".4f"),
    "focal_pixels": ("focal length, px", ".1f"),
    "added_percent": ("added to a step, %", ".0f"),
    "ratio": ("times the plain run's", ".2f"),
    "psnr_gain": ("above diffuse, dB", ".2f"),
    "fit_seconds": ("basis fit, s", ".1f"),
    "frames_per_second": ("frames a second", ".0f"),
    "frame_cpu_ms": ("CPU for a frame, ms", ".0f"),
    "faces": ("faces", ".0f"),
    "overlap": ("silhouette IoU", ".3f"),
    "voxels": ("distance, voxels", ".2f"),
    "ssim": ("SSIM", ".3f"),
    "lpips": ("LPIPS", ".3f"),
    "first_step_seconds": ("to the first step, s", ".1f"),
    "first_picture_seconds": ("from the first step to a picture, s", ".1f"),
    "move_seconds": ("from a move to a picture, s", ".2f"),
    "compile_seconds": ("compiling, s", ".0f"),
    **{figure: column for area in all_areas() for figure, column in getattr(area, "COLUMNS", {}).items()},
    "seconds": ("time, s", ".3g"),
    "cpu_seconds": ("CPU, s", ".3g"),
    "memory_gb": ("peak memory, GB", ".2f"),
    "checkpoint_mb": ("checkpoint, MB", ".1f"),
    "stock_step_seconds": ("stock step, s", ".2f"),
}
_HIGHER_IS_BETTER: tuple[str, ...] = ("placed_percent", "times_as_fast", "psnr", "frames_per_second", "overlap")
_HIGHER_IS_BETTER += tuple(figure for area in all_areas() for figure in getattr(area, "HIGHER_IS_BETTER", ()))


def markdown_tables(results: dict[str, dict[str, Any]]) -> str:
    sweeps = {name: result["commands"] for name, result in results.items() if "commands" in result}
    others = {name: result for name, result in results.items() if name not in sweeps}
    return "\n\n".join(table(part) for table, part in ((_figures, others), (_sweeps, sweeps)) if part)


def _sweeps(sweeps: dict[str, dict[str, dict[str, float]]]) -> str:
    """A column for each case, with each command's seconds, and its peak memory in brackets."""

    def cell(seconds: float, memory_gb: float | None = None, **others: float) -> str:
        return format(seconds, ".0f" if seconds >= 10 else ".2g") + (f" ({memory_gb:.1f})" if memory_gb else "")

    commands = dict.fromkeys(command for sweep in sweeps.values() for command in sweep)
    rows = [[name, *(cell(**sweep[name]) if name in sweep else "" for sweep in sweeps.values())] for name in commands]
    return _table(["seconds (GB)", *sweeps], rows)


def _table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def _figures(results: dict[str, dict[str, Any]]) -> str:
    """A row for each case. Targets follow their figures in brackets, and a missed one is marked."""
    shown = [figure for figure in COLUMNS if any(figure in result for result in results.values())]
    rows = [[name, *(_cell(each, figure) for figure in shown), each.get("note", "")] for name, each in results.items()]
    return _table(["case", *(COLUMNS[figure][0] for figure in shown), "note"], rows)


def _cell(result: dict[str, Any], figure: str) -> str:
    if figure not in result:
        return ""
    value, target = result[figure], result.get(f"{figure}_target")

    def show(number: float) -> str:
        return format(number, ".0f" if number >= 100 else COLUMNS[figure][1])

    if target is None:
        return show(value)
    met = value >= target if figure.startswith(_HIGHER_IS_BETTER) else value <= target
    return f"{show(value)} ({show(target)}{'' if met else ', **missed**'})"
