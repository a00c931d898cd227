"""A part of space, in the model's frame, to which a field is cut."""

from __future__ import annotations

import base64
import math
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

_SIGNS = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)


@dataclass(frozen=True, eq=False)
class Part:
    """What lies on the inner side of all `planes`, and in a true voxel of `mask`."""

    box: OrientedBox
    """Holds all of the part."""
    planes: Tensor
    """[K, 4]: a unit normal n and an offset d. A point p is kept where n.p + d >= 0. These cuts are sharp."""
    mask: Tensor | None = None
    """Booleans [x, y, z] that fill `box`. Their border runs through empty space, so it need not be kept exactly."""
    ground: Tensor | None = None
    """[4]: the one of `planes` that cuts the subject off its ground, if it stands on any. Its normal points up."""

    @staticmethod
    def of_box(box: OrientedBox, mask: Tensor | None = None, stands_on_ground: bool = False) -> Part:
        """The inside of a box. The ground, if there is one, is at its lowest z."""
        normals = torch.cat([box.R.T, -box.R.T])
        planes = torch.column_stack([normals, box.S.repeat(2) / 2 - normals @ box.T])
        return Part(box, planes, mask, planes[2] if stands_on_ground else None)

    @property
    def is_subject(self) -> bool:
        """Whether this is a subject that was found, and not only a crop box."""
        return self.mask is not None

    @property
    def bounds(self) -> Tensor:
        """[2, 3]: the lowest and the highest corner of the box along the frame's axes that holds `box`."""
        corners = self.box.T + (_SIGNS.to(self.box.S) * self.box.S / 2) @ self.box.R.T
        return torch.stack(corners.aminmax(dim=0))

    def within(self, other: Part | None) -> Part:
        """What both parts hold. At most one of them may have a mask."""
        if other is None:
            return self
        return replace(other if other.is_subject else self, planes=torch.cat([self.planes, other.planes]))

    def contains(self, points: Tensor) -> Tensor:
        """Whether each of `points` [N, 3] is in the part."""
        return (self._heights(points) >= 0).all(1) & self._in_mask(points)

    def touches(self, outlines: Tensor) -> Tensor:
        """Whether each of N small convex cells, given by points [N, K, 3] that include its corners, may hold any."""
        return (self._heights(outlines) >= 0).any(1).all(1) & self._in_mask(outlines).any(1)

    def clip(self, origins: Tensor, directions: Tensor, near: Tensor, far: Tensor) -> tuple[Tensor, Tensor]:
        """Narrows `near` and `far` [R] to the inner side of the planes. A ray that misses has near >= far."""
        heights, rates = self._heights(origins), directions @ self.planes[:, :3].T
        crossings = -heights / rates
        entries = torch.where(rates > 0, crossings, -math.inf).amax(1)
        exits = torch.where(rates < 0, crossings, torch.where((rates > 0) | (heights >= 0), math.inf, -1)).amin(1)
        far = torch.minimum(far, exits).clamp(min=0)
        return torch.minimum(torch.maximum(near, entries), far), far

    def _heights(self, points: Tensor) -> Tensor:
        return points @ self.planes[:, :3].T + self.planes[:, 3]

    def _in_mask(self, points: Tensor) -> Tensor:
        if self.mask is None:
            return torch.ones_like(points[..., 0], dtype=torch.bool)
        shape = points.new_tensor(self.mask.shape)
        places = ((points - self.box.T) @ self.box.R / self.box.S + 0.5) * shape
        return self.mask[torch.minimum(places.nan_to_num().clamp(min=0), shape - 1).long().unbind(-1)]

    def to(self, device: torch.device) -> Part:
        box = OrientedBox(*(each.to(device) for each in (self.box.R, self.box.T, self.box.S)))
        mask, ground = (None if each is None else each.to(device) for each in (self.mask, self.ground))
        return Part(box, self.planes.to(device), mask, ground)

    def to_state(self) -> dict[str, Any]:
        """The part as plain values that JSON can hold."""
        tensors = {"axes": self.box.R, "center": self.box.T, "sides": self.box.S, "planes": self.planes}
        state: dict[str, Any] = {name: values.tolist() for name, values in tensors.items()}
        if self.ground is not None:
            state["ground"] = self.ground.tolist()
        if self.mask is not None:
            bits = zlib.compress(np.packbits(self.mask.numpy(force=True)).tobytes(), 9)
            state |= {"shape": list(self.mask.shape), "mask": base64.b64encode(bits).decode()}
        return state

    @staticmethod
    def from_state(state: dict[str, Any]) -> Part:
        """The inverse of `to_state`."""
        mask = None
        if "mask" in state:
            count = math.prod(state["shape"])
            bits = zlib.decompressobj().decompress(base64.b64decode(state["mask"]), count // 8 + 1)
            mask = torch.from_numpy(np.unpackbits(np.frombuffer(bits, np.uint8))[:count]).bool().view(state["shape"])
        box = OrientedBox(*(torch.tensor(state[name]) for name in ("axes", "center", "sides")))
        ground = torch.tensor(state["ground"]) if "ground" in state else None
        return Part(box, torch.tensor(state["planes"]), mask, ground)
