"""The command `ns-tensorf`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import tyro

from core_ns.errors import report_errors_plainly
from core_ns.export.video.settings import USUAL_VIDEO, VideoFlags
from core_ns.space.crop import WHOLE, CropFlags

if TYPE_CHECKING:
    from core_ns.runs.scene import Scene


def mesh(
    load_config: Path,
    output: Path,
    crop: CropFlags = WHOLE,
    height: float | None = None,
    dense: bool = False,
    resolution: int | None = None,
    max_faces: int | None = None,
    texture_size: int | None = None,
    frame: Literal["input", "model", "standing"] | None = None,
    data: Path | None = None,
) -> None:
    """Write a mesh: a light one with a texture as GLB or OBJ, or a dense one with vertex colours as PLY.

    Args:
        load_config: The config.yml or the folder of a run of tensorf-vm, tensorf-cp or tensorf-camp, or a packed file.
        output: A file that ends in .glb, .obj or .ply.
        height: The mesh's real height in metres. It then stands on the origin.
        dense: Give a GLB or OBJ all the faces, and vertex colours in place of a texture.
        resolution: Cubes along the longest side. By default 384, or 512 if dense, or fewer for a coarse field.
        max_faces: Simplify the mesh to at most so many triangles. By default a textured one has up to 60,000.
        texture_size: The texture's side in texels. By default 2048, or fewer for a coarse field.
        frame: The capture's own frame and scale; the model's, which nerfstudio's Blender add-on expects; or standing
            on the origin. By default the textured GLB of a subject or a cut-out stands, and the rest is input.
        data: The capture's new place, for a run that asks for it.
    """
    from core_ns.runs.opening import open_scene  # so that --help need not wait for nerfstudio
    from tensorf_ns.export.mesh_file import MeshOptions, export_mesh

    options = MeshOptions(dense, height, resolution, max_faces, texture_size, frame)
    export_mesh(open_scene(load_config, data), output, options, crop)


def splats(
    load_config: Path,
    output: Path,
    max_splats: int | None = None,
    steps: int | None = None,
    degree: Literal[0, 1, 2, 3] = 3,
    crop: CropFlags = WHOLE,
    data: Path | None = None,
) -> None:
    """Write Gaussian splats, seeded from the field and fitted to the photos.

    Args:
        load_config: The config.yml or the folder of a run of tensorf-vm, tensorf-cp or tensorf-camp, or a packed file.
        output: A file that ends in .ply, or in .spz for a tenth of the size.
        max_splats: By default 200,000 for an object and 300,000 for a whole scene, or fewer if the photos are small.
        steps: Of the fit. By default 3,000 for an object and 2,000 for a whole scene, or fewer if the photos are few.
        degree: Of the spherical harmonics. With 0 a splat has one colour from every side.
        data: The capture's new place. Without the photos, the field's own pictures are fitted.
    """
    from tensorf_ns.export.splats.make import export_splats

    export_splats(_open_for_fitting(load_config, data), output, max_splats, steps, degree, crop)


def export(
    load_config: Path,
    output_dir: Path,
    max_splats: int | None = None,
    steps: int | None = None,
    crop: CropFlags = WHOLE,
    data: Path | None = None,
) -> None:
    """Write a web page on which anyone can orbit the scene. It is one file, and needs no server.

    Args:
        load_config: The config.yml or the folder of a run of tensorf-vm, tensorf-cp or tensorf-camp, or a packed file.
        output_dir: Where index.html goes.
        max_splats: As for ns-tensorf splats. The page may then pass its usual 5 MB for an object, or 12 MB for a scene.
        steps: Of the splats' fit.
        data: The capture's new place. Without the photos, the field's own pictures are fitted.
    """
    from tensorf_ns.export.page import export_page

    export_page(_open_for_fitting(load_config, data), output_dir, max_splats, steps, crop)


def _open_for_fitting(path: Path, data: Path | None) -> "Scene":
    from core_ns.runs.opening import open_scene

    scene = open_scene(path, data)
    if data is not None:
        scene.views("train").find_photos()  # a wrong place is refused, where a lost capture is done without
    return scene


def video(
    load_config: Path,
    output: Path,
    settings: VideoFlags = USUAL_VIDEO,
    crop: CropFlags = WHOLE,
    data: Path | None = None,
) -> None:
    """Write a looping turntable of the subject, or a sway where the photos face one way.

    Args:
        load_config: The config.yml or the folder of a run, or a packed file.
        output: A file that ends in .mp4, or a folder for PNGs with alpha.
        data: The capture's new place, for a run that asks for it.
    """
    from core_ns.runs.opening import open_scene
    from tensorf_ns.export.video import export_video

    export_video(open_scene(load_config, data), output, settings, crop)


def pack(load_config: Path, output: Path, megabytes: float | None = None, crop: CropFlags = WHOLE) -> None:
    """Write the scene as one small file that is safe to send. It holds no photo, no path and no code.

    Args:
        load_config: The config.yml or the folder of a run of tensorf-vm, tensorf-cp or tensorf-camp, or a packed file.
        output: A file that ends in .ffscene.
        megabytes: The most that the file may take. By default 2.5 for an object, and 4 for a scene with its
            surroundings. With 1, an object loses a little of its sharpness.
    """
    from core_ns.runs.opening import open_scene
    from tensorf_ns.export.packing.packer import export_packed

    export_packed(open_scene(load_config), output, megabytes, crop)


@dataclass(frozen=True)
class Address:
    """Where the viewer listens."""

    websocket_host: str = "127.0.0.1"
    """The viewer has no login, so by default only this machine can reach it."""
    websocket_port: int = 7007
    """The first port to try."""


def view(scene: tyro.conf.Positional[Path], viewer: Address = Address()) -> None:
    """Show a packed file or a run in nerfstudio's viewer, until Ctrl-C. It runs no code from either.

    Args:
        scene: A packed file, or the config.yml or the folder of a run.
    """
    from core_ns.viewing.standalone import view_scene

    view_scene(scene, viewer.websocket_host, viewer.websocket_port)


def entrypoint() -> None:
    report_errors_plainly()
    tyro.extras.subcommand_cli_from_dict(
        {"mesh": mesh, "splats": splats, "export": export, "video": video, "pack": pack, "view": view}
    )
