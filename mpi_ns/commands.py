"""The command `ns-mpi`."""

from pathlib import Path

import tyro


def export(load_config: Path, output_dir: Path) -> None:
    """Write the planes as images with a description, and a web page that shows them with no server.

    Args:
        load_config: The config.yml of a run of mpi-fast.
        output_dir: Where index.html, mpi.json and the folder planes go.
    """
    from mpi_ns.export import export_run  # so that --help need not wait for nerfstudio

    export_run(load_config, output_dir)


def entrypoint() -> None:
    tyro.extras.subcommand_cli_from_dict({"export": export})
