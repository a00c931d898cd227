"""The cases that open a saved run, or train it on."""

import json
from pathlib import Path

from benchmarks.commands import Figures, evaluate, probe, train
from benchmarks.kinds import OpeningMany, TrainingOn

_METHOD = "tensorf-vm"


def train_on(case: TrainingOn, scene: Path, folder: Path) -> Figures:
    first, before = train(folder / "first", _METHOD, scene, case.first_steps)
    run, after = train(folder, _METHOD, scene, case.steps, ("--load-dir", str(first)))
    return evaluate(folder, _METHOD, run) | {"run": str(run), "seconds": before.seconds + after.seconds}


def open_many(case: OpeningMany, scene: Path, folder: Path) -> Figures:
    content = json.loads((scene / "transforms.json").read_text())
    found = {}
    for count in case.views:
        (capture := folder / str(count) / "capture").mkdir(parents=True)
        for path in scene.iterdir():
            if path.name != "transforms.json":
                (capture / path.name).symlink_to(path)
        frames = [content["frames"][index * len(content["frames"]) // count] for index in range(count)]
        (capture / "transforms.json").write_text(json.dumps(content | {"frames": frames}))
        found[count] = probe(capture.parent, "opening", "--run", train(capture.parent, _METHOD, capture, 2)[0])[0]
    note = "; ".join(
        f"{count} images: {each['seconds']:.2f} s, {each['views_mb']:.2f} MB" for count, each in found.items()
    )
    added = found[max(found)]["seconds"] - found[min(found)]["seconds"]
    return {"seconds": added, "seconds_target": case.added_seconds, "note": note}
