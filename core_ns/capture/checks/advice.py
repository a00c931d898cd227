"""What to do about poses that do not fit."""

import shlex
from pathlib import Path


def new_poses_advice(data: Path) -> str:
    return f"To find new poses from the photos, run: ns-camp poses --data {shlex.quote(str(data))} --output-dir FOLDER"
