"""Scores a mesh against a scene, and draws it."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import open3d
import trimesh
import tyro
from PIL import Image

from benchmarks.camera_noise import Frame, read_frames
from core_ns.demo.scene import DemoScene
from core_ns.runs.opening import open_scene

_DRAWN_VIEWS = 3
_DRAWN_SIDE = 600


class Target:
    """A mesh that rays can be cast at."""

    def __init__(self, mesh: trimesh.Trimesh) -> None:
        self.mesh, self.scene = mesh, open3d.t.geometry.RaycastingScene()
        self.scene.add_triangles(mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint32))

    def cast(self, rays: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values.numpy() for name, values in self.scene.cast_rays(rays).items()}

    def picture(self, rays: np.ndarray) -> np.ndarray:
        """Its colours above its normals. A face seen from behind is red."""
        hits = self.cast(rays)
        is_hit = np.isfinite(hits["t_hit"])[..., None]
        corners = self.mesh.faces[np.where(is_hit[..., 0], hits["primitive_ids"], 0)]
        shares = np.dstack([1 - hits["primitive_uvs"].sum(2), hits["primitive_uvs"]])[..., None]
        visual = self.mesh.visual
        if isinstance(visual, trimesh.visual.TextureVisuals):
            colours = visual.material.to_color((visual.uv[corners] * shares).sum(2).reshape(-1, 2))
        else:
            colours = (visual.vertex_colors[corners] * shares).sum(2)  # type: ignore[union-attr]
        facing = -(hits["primitive_normals"] * rays[..., 3:]).sum(2, keepdims=True)
        shading = np.where(facing > 0, 30 + 200 * facing, [200, 0, 0])
        halves = colours.reshape(*is_hit.shape[:2], 4)[..., :3], shading
        return np.vstack([np.where(is_hit, half, 255) for half in halves]).astype(np.uint8)


def rays_of(frame: Frame, stride: int = 1) -> np.ndarray:
    """[H, W, 6]: origins and unit directions, with no distortion."""
    pose = np.array(frame["transform_matrix"])
    x, y = np.meshgrid(*(np.arange(0, frame[side], stride) + 0.5 for side in "wh"))
    local = np.dstack([(x - frame["cx"]) / frame["fl_x"], (frame["cy"] - y) / frame["fl_y"], -np.ones_like(x)])
    directions = local @ pose[:3, :3].T
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    return np.dstack([np.broadcast_to(pose[:3, 3], directions.shape), directions]).astype(np.float32)


def overlap(target: Target, frames: list[Frame]) -> float:
    """The mean intersection over union of the mesh's silhouette and the images' alpha."""
    ratios = []
    for frame in frames:
        is_covered = np.isfinite(target.cast(rays_of(frame))["t_hit"])
        is_opaque = np.asarray(Image.open(frame["file_path"]).getchannel("A")) > 127
        ratios.append((is_covered & is_opaque).sum() / (is_covered | is_opaque).sum())
    return float(np.mean(ratios))


def distance_to_demo(target: Target, frames: list[Frame]) -> float:
    """The mean distance, both ways, between the mesh and the exact surface, over what the cameras see of each."""
    truth, rays = DemoScene("orbit"), np.concatenate([rays_of(frame, 2).reshape(-1, 6) for frame in frames])

    def ends(distances: np.ndarray) -> np.ndarray:
        is_hit = np.isfinite(distances)
        return rays[is_hit, :3] + distances[is_hit, None] * rays[is_hit, 3:]

    to_mesh = target.scene.compute_distance(ends(truth.trace(rays[:, :3].T.copy(), rays[:, 3:].T.copy())[0])).numpy()
    return float(to_mesh.mean() + np.abs(truth.signed_distance(ends(target.cast(rays)["t_hit"]))).mean()) / 2


def main(mesh: Path, run: Path, scene: Path, output: Path, in_model_frame: bool = False, is_demo: bool = False) -> None:
    """Writes the figures to `output`, and a picture from some test cameras beside it."""
    loaded, (training, test) = trimesh.load_mesh(mesh, process=False), read_frames(scene)
    trained = open_scene(run)
    to_input = trained.to_input_frame.numpy()
    target = Target(loaded.apply_transform(to_input) if in_model_frame else loaded)
    figures: dict[str, float] = {"faces": len(loaded.faces)}
    if trained.views("train").has_alpha:
        figures["overlap"] = overlap(target, test)
    if is_demo:
        field = trained.model.field
        voxel = field.world_voxel(field.density.values.new_zeros(3)) * np.linalg.norm(to_input[0, :3])
        figures |= {"voxels": distance_to_demo(target, training) / voxel, "voxel": voxel}
    output.write_text(json.dumps(figures))
    drawn = test[:: -(-len(test) // _DRAWN_VIEWS)]
    pictures = [target.picture(rays_of(frame, max(round(frame["h"] / _DRAWN_SIDE), 1))) for frame in drawn]
    Image.fromarray(np.hstack(pictures)).save(output.with_suffix(".png"))


if __name__ == "__main__":
    tyro.cli(main)
