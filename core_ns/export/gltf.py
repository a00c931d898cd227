"""Writes a mesh as binary glTF 2.0, with no extension.

trimesh's writer has only 8 bits for a colour, and takes twice the bytes for indices and texture coordinates.
"""

from __future__ import annotations

import io
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from core_ns.export.mesh import Mesh

_COMPONENT_TYPES = {"uint16": 5123, "uint32": 5125, "float32": 5126}
_VERTEX_DATA, _INDEX_DATA = 34962, 34963
_LINEAR, _TRILINEAR, _CLAMP_TO_EDGE = 9729, 9987, 33071
_MOST_SHORT = 2**16 - 1
_QUALITIES = (92, 88, 84, 80, 75, 70, 60, 50, 35, 20)
_FULL_CHROMA_QUALITY = 88
_HEADER_BYTES = 4096
"""More than the headers and the JSON take."""


def write_glb(path: Path, mesh: Mesh, extras: dict[str, Any], most_bytes: float = np.inf) -> None:
    """A texture is stored as the best JPEG that keeps the file within `most_bytes`.

    `extras` go with the mesh's node.
    """
    file = _File()
    surface: dict[str, Any] = {"metallicFactor": 0}  # glTF's default is metal
    attributes = {}
    if mesh.texture is not None:
        mesh, places = mesh.split_at_seams()
        attributes["TEXCOORD_0"] = file.add_accessor(_as_shorts(places), normalized=True)
    else:
        # glTF's vertex colours are linear, and 8 bits of those would make the darkest 13 levels of sRGB into 2.
        srgb = np.arange(256) / 255
        linear = _as_shorts(np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92))
        colours = np.pad(linear[mesh.colours], ((0, 0), (0, 1)), constant_values=_MOST_SHORT)
        attributes["COLOR_0"] = file.add_accessor(colours, normalized=True)
    positions = mesh.vertices.astype(np.float32)
    attributes["POSITION"] = file.add_accessor(positions, min=positions.min(0).tolist(), max=positions.max(0).tolist())
    attributes["NORMAL"] = file.add_accessor(mesh.normals.astype(np.float32))
    indices = file.add_accessor(mesh.faces.ravel().astype(np.uint16 if len(positions) <= _MOST_SHORT else np.uint32))
    if mesh.texture is not None:
        jpeg = _jpeg(Image.fromarray(mesh.texture), most_bytes - len(file.buffer) - _HEADER_BYTES)
        surface["baseColorTexture"] = {"index": 0}
        file.tree |= {
            "images": [{"bufferView": file.add_view(jpeg), "mimeType": "image/jpeg"}],
            "samplers": [
                {"magFilter": _LINEAR, "minFilter": _TRILINEAR, "wrapS": _CLAMP_TO_EDGE, "wrapT": _CLAMP_TO_EDGE}
            ],
            "textures": [{"source": 0, "sampler": 0}],
        }
    file.tree |= {
        "materials": [{"pbrMetallicRoughness": surface, "doubleSided": True}],
        "meshes": [{"primitives": [{"attributes": attributes, "indices": indices, "material": 0}]}],
        "nodes": [{"mesh": 0, "extras": extras}],
        "scenes": [{"nodes": [0]}],
        "scene": 0,
    }
    file.write(path)


def _as_shorts(shares: np.ndarray) -> np.ndarray:
    return (shares.clip(0, 1) * _MOST_SHORT).round().astype(np.uint16)


def _jpeg(image: Image.Image, most_bytes: float) -> bytes:
    for quality in _QUALITIES:
        subsampling = "4:4:4" if quality >= _FULL_CHROMA_QUALITY else "4:2:0"
        image.save(coded := io.BytesIO(), "JPEG", quality=quality, subsampling=subsampling, optimize=True)
        if coded.tell() <= most_bytes:
            break
    return coded.getvalue()


class _File:
    def __init__(self) -> None:
        self.tree: dict[str, Any] = {
            "asset": {"version": "2.0", "generator": "fastfields"},
            "accessors": [],
            "bufferViews": [],
        }
        self.buffer = bytearray()

    def add_view(self, data: bytes, **fields: Any) -> int:
        self.tree["bufferViews"].append(
            {"buffer": 0, "byteOffset": len(self.buffer), "byteLength": len(data), **fields}
        )
        self.buffer += data
        self.buffer += bytes(-len(data) % 4)
        return len(self.tree["bufferViews"]) - 1

    def add_accessor(self, values: np.ndarray, **fields: Any) -> int:
        """For indices [N] or for an attribute [V, C]."""
        kind, target = ("SCALAR", _INDEX_DATA) if values.ndim == 1 else (f"VEC{values.shape[1]}", _VERTEX_DATA)
        fields |= {"componentType": _COMPONENT_TYPES[values.dtype.name], "count": len(values), "type": kind}
        self.tree["accessors"].append({"bufferView": self.add_view(values.tobytes(), target=target), **fields})
        return len(self.tree["accessors"]) - 1

    def write(self, path: Path) -> None:
        text = json.dumps(self.tree | {"buffers": [{"byteLength": len(self.buffer)}]}, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 4)
        with path.open("wb") as file:
            file.write(struct.pack("<4sII", b"glTF", 2, 28 + len(text) + len(self.buffer)))
            file.write(struct.pack("<I4s", len(text), b"JSON") + text)
            file.write(struct.pack("<I4s", len(self.buffer), b"BIN"))
            file.write(self.buffer)
