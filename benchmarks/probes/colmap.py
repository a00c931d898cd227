"""The peer of `ns-camp poses`: pycolmap's default extraction, exhaustive matching and incremental mapping."""

import json
import tempfile
from pathlib import Path

import pycolmap
import tyro


def main(photos: Path, output: Path) -> None:
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        database = Path(folder, "database.db")
        pycolmap.extract_features(database, photos)
        pycolmap.match_exhaustive(database)
        models = pycolmap.incremental_mapping(database, photos, folder)
    placed = max((model.num_reg_images() for model in models.values()), default=0)
    output.write_text(json.dumps({"placed_percent": 100 * placed / len(list(photos.iterdir()))}))


if __name__ == "__main__":
    tyro.cli(main)
