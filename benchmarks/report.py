"""Results as a Markdown table."""

from __future__ import annotations

from typing import Any

# Each figure's heading and format.
COLUMNS = {
    "psnr": ("PSNR, dB", ".2f"),
    "psnr_refined": ("refined, dB", ".2f"),
    "rotation_degrees": ("rotation, degrees", ".3f"),
    "position": ("position", ".4f"),
    "focal_pixels": ("focal length, px", ".1f"),
    "added_percent": ("added to a step, %", ".0f"),
    "psnr_gain": ("above diffuse, dB", ".2f"),
    "fit_seconds": ("basis fit, s", ".1f"),
    "frames_per_second": ("frames a second", ".0f"),
    "page_mb": ("page, MB", ".1f"),
    "faces": ("faces", ".0f"),
    "overlap": ("silhouette IoU", ".3f"),
    "voxels": ("distance, voxels", ".2f"),
    "ssim": ("SSIM", ".3f"),
    "lpips": ("LPIPS", ".3f"),
    "seconds": ("time, s", ".3g"),
    "memory_gb": ("peak memory, GB", ".2f"),
    "checkpoint_mb": ("checkpoint, MB", ".1f"),
    "stock_step_seconds": ("stock step, s", ".2f"),
}
_HIGHER_IS_BETTER = ("psnr", "frames_per_second", "overlap")


def markdown_table(results: dict[str, dict[str, Any]]) -> str:
    """A row for each case. Targets follow their figures in brackets, and a missed one is marked."""
    shown = [figure for figure in COLUMNS if any(figure in result for result in results.values())]
    rows = [["case", *(COLUMNS[figure][0] for figure in shown), "note"], ["---"] * (len(shown) + 2)]
    for name, result in results.items():
        rows.append([name, *(_cell(result, figure) for figure in shown), result.get("note", "")])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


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
