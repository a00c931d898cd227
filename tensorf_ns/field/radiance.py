"""The radiance field: density and appearance factors in a scene space."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import torch
from nerfstudio.cameras.rays import RaySamples
from nerfstudio.field_components.field_heads import FieldHeadNames
from nerfstudio.fields.base_field import Field
from torch import Tensor

from core_ns.kernels.launch import backend_for
from core_ns.space.part import Part
from tensorf_ns.field import occupancy
from tensorf_ns.field.cut import close_cut, cut_cells, cut_spans
from tensorf_ns.field.factors import Factors
from tensorf_ns.field.heads import Head
from tensorf_ns.ops import composite
from tensorf_ns.ops.blend_components import blend_components
from tensorf_ns.ops.lookup import sum_grads
from tensorf_ns.ops.march import Samples, StepRule, march
from tensorf_ns.ops.march_kernels import CELL
from tensorf_ns.ops.space import BOX, Space, Triple

DENSITY_SHIFT = -9.0
DENSITY_SCALE = 600.0
"""Density is DENSITY_SCALE * softplus(feature + DENSITY_SHIFT), per unit of the space's measure."""
LEAST_DEPTH = 4e-3
"""A sample that has less optical depth than this is left out."""
OCCUPIED_DEPTH = 2e-2
"""A cell is empty unless a sample in it could stop this much. Products of factors leave faint ghosts everywhere."""
SURFACE_DEPTH = 0.2
"""A sample on a surface stops about this much."""

_EMPTY_FEATURE = -20.0
_FEATURES_PER_VOXEL = 20.0
_SMALL_VOXEL = 0.002
"""In the model's units: below any default grid's, and below the distance at which marching-cubes stops refining."""
_UNIT_SPACE = Space(BOX, tuple(torch.eye(3, 4).flatten().tolist()), (1.0,) * 3, (-1.0,) * 3, (1.0,) * 3, 0.0, 0.0)


class TensoRFField(Field):
    """Starts as an empty placeholder, and gets its space and size from `start` or from a checkpoint."""

    clearances: Tensor
    _sample_locations: Any

    def __init__(self, density: Factors, appearance: Factors, head: Head) -> None:
        super().__init__()
        self.density, self.appearance, self.head = density, appearance, head
        self.space = _UNIT_SPACE
        self.is_pruned = False
        """Whether thin haze counts as empty. A new field is all haze, and must keep it to get any gradient."""
        self.part: Part | None = None
        """If there is one, all else is empty. A field that trains has none."""
        self.defers_shading = False
        """Whether the head sees a ray's blended components once, or those of each sample."""
        self._step = 1.0
        self.register_buffer("clearances", torch.ones(1, 1, 1, dtype=torch.uint8))

    @property
    def distance_grid(self) -> Tensor:
        """Each cell's distance [z, y, x] to the nearest occupied one. Checkpoints call it `clearances`."""
        return self.clearances

    @property
    def size(self) -> tuple[int, ...]:
        return self.density.layout.size

    @property
    def step_length(self) -> float:
        """The distance between samples, in the measure of the space."""
        return self._step * self.space.voxel_length(self.size)

    @property
    def rule(self) -> StepRule:
        return StepRule(self._step, DENSITY_SHIFT, DENSITY_SCALE * self.step_length, self._threshold(LEAST_DEPTH))

    def feature_at(self, optical_depth: float) -> float:
        """The density feature at which one step has this optical depth."""
        softplus = optical_depth / (DENSITY_SCALE * self.step_length)
        return softplus + math.log(-math.expm1(-softplus)) - DENSITY_SHIFT

    def _threshold(self, optical_depth: float) -> float:
        return self.feature_at(optical_depth) if self.is_pruned else -1e4

    def start(self, space: Space, resolution: float, step: float) -> None:
        """Fills a space with new, random factors, to be sampled every `step` voxels."""
        self.space, self.is_pruned, self._step = space, False, step
        for factors in (self.density, self.appearance):
            factors.randomize(space.grid_size(resolution))
        self.refresh_occupancy()

    def resize(self, resolution: float, bounds: tuple[Triple, Triple]) -> None:
        """Moves to another resolution, over the part of the unit cube between two corners."""
        self.space = self.space.cropped(*bounds)
        for factors in (self.density, self.appearance):
            factors.resample(self.space.grid_size(resolution), *bounds)
        self.refresh_occupancy()

    def occupied_cells(self) -> Tensor:
        """Which cells [z, y, x] hold matter just now. The march goes by the last refresh."""
        occupied = occupancy.cell_maxima(self.density) > self._threshold(OCCUPIED_DEPTH)
        return occupied if self.part is None else cut_cells(occupied, self.part, self.space, self.size)

    def refresh_occupancy(self) -> None:
        self.clearances = occupancy.distance_grid(self.occupied_cells())

    def march(self, origins: Tensor, directions: Tensor, spans: Tensor, length: float = 1.0) -> Samples:
        """The samples that hold matter along the rays, in steps of `length` times the field's own."""
        if self.part is not None:
            steps_across = (spans.new_tensor(self.size) - 1) / (length * self._step)
            spans = cut_spans(spans, self.part, origins, directions, self.space, steps_across)
        rule = self.rule
        rule = dataclasses.replace(rule, step=length * rule.step, scale=length * rule.scale)
        density = self.density
        grid = density.values, density.layout, self.distance_grid
        samples = dataclasses.replace(march(*grid, self.space, rule, origins, directions, spans), lengths=length)
        if self.part is not None:
            faint = self.feature_at(OCCUPIED_DEPTH)
            close_cut(samples, self.part, (origins, directions), lambda points: self.features_at(points) - faint)
        return samples

    def weigh(self, samples: Samples) -> tuple[Tensor, Tensor, Tensor]:
        """Each sample's weight [S], and each ray's opacity [R] and distortion loss [R]."""
        return composite.weigh(self.density(samples.points, summed=True, known=samples.features), self.rule, samples)

    def shade(self, points: Tensor, weights: Tensor, choice: composite.Choice, directions: Tensor) -> Tensor:
        """The colour [R, 3] of the matter along each ray, from the chosen ones of the samples' `points` [S, 3]."""
        if self.defers_shading:
            # Leaving out the rays that met nothing takes a wait, which would cost a GPU's step more than it saves.
            if self.training and (self.space.has_backdrop or backend_for(points.device) != "cpu"):
                return self.head(blend_components(self.appearance.grid(), points, weights, choice), directions)
            choice, hits = choice.without_empty_rays()
            components = blend_components(self.appearance.grid(), points, weights, choice)
            colours = self.head(components, directions.detach().index_select(0, hits))
            return colours.new_zeros(len(directions), 3).index_copy_(0, hits, colours)
        chosen = choice.indices
        directions = directions.detach().index_select(0, choice.rays.index_select(0, chosen))
        return composite.blend(weights, self.head(self.appearance(points.index_select(0, chosen)), directions), choice)

    def normals(self, points: Tensor, world_points: Tensor) -> Tensor:
        """Unit vectors [N, 3] in the world along which density falls, at the same points in the cube and the world."""
        grads = sum_grads(self.density.values.detach(), self.density.layout, points)
        return -torch.nn.functional.normalize(self.space.pull_back(world_points, grads), dim=1)

    def features_at(self, positions: Tensor) -> Tensor:
        """The density feature [N] at world positions [N, 3]. Outside the grid or the part, that of empty space."""
        points = self.space.to_unit(positions)
        is_outside = (points - 0.5).abs_().amax(1) > 0.5
        if self.part is not None:
            is_outside |= ~self.part.to(positions.device).contains(positions)
        features = self.density(points, summed=True)
        # A packed field's coding leaves ghosts in the empty cells, which only its stored occupancy knows to be empty.
        is_empty = self._cell_distances(points) > 0
        features = torch.where(is_empty, features.clamp(max=self._threshold(OCCUPIED_DEPTH)), features)
        return features.masked_fill_(is_outside, _EMPTY_FEATURE)

    def world_voxel(self, position: Tensor) -> float:
        """The side, in world units, of a cube as large as the voxel at a position [3]."""
        grads = self.space.pull_back(position.expand(3, 3), torch.eye(3, device=position.device))
        return float(grads.det().abs() * math.prod(count - 1 for count in self.size)) ** (-1 / 3)

    @torch.no_grad()
    def forward_geonetwork(self, positions: Tensor) -> Tensor:
        """A signed distance [N, 1] to the surface, for `ns-export marching-cubes`.

        That command refines only where the value is small, so it errs toward zero: it is the density near the
        surface, and the distance grid farther out.
        """
        points = self.space.to_unit(positions)
        close = ((self.feature_at(SURFACE_DEPTH) - self.features_at(positions)) / _FEATURES_PER_VOXEL).clamp(-1, 1)
        return _SMALL_VOXEL * (close + CELL * (self._cell_distances(points).float() - 1).relu())[:, None]

    def get_density(self, ray_samples: RaySamples) -> tuple[Tensor, Tensor]:
        """Density per world unit along each ray, and the appearance components."""
        points, density = self._locate(ray_samples)
        return density, self.appearance(points).view(*ray_samples.shape, -1)

    def density_fn(self, positions: Tensor, times: Tensor | None = None) -> Tensor:
        """Density [..., 1] at world positions, per unit of the space's measure."""
        points = self.space.to_unit(positions).reshape(-1, 3)
        is_inside = ((points >= 0) & (points <= 1)).all(1)
        depths = self.rule.optical_depth(self.density(points, summed=True)) * is_inside
        return (depths / self.step_length).view(*positions.shape[:-1], 1)

    def world_density(self, positions: Tensor, directions: Tensor) -> Tensor:
        """Density [N] per world unit along unit `directions` [N, 3], and zero wherever the march skips."""
        points = self.space.to_unit(positions)
        features = self.features_at(positions)
        is_matter = (features > self.rule.least_feature) & (self._cell_distances(points) == 0)
        return (
            is_matter * self.rule.optical_depth(features) / self.step_length * self.stretch(positions, directions)[:, 0]
        )

    def is_occupied(self, positions: Tensor) -> Tensor:
        """Whether the march looks for matter at world positions [N, 3]."""
        return self._cell_distances(self.space.to_unit(positions)) == 0

    def _cell_distances(self, points: Tensor) -> Tensor:
        last = points.new_tensor(self.size) - 1
        x, y, z = (torch.minimum(points.clamp(0, 1) * last, last - 1).long() // CELL).unbind(1)
        return self.distance_grid[z, y, x]

    def stretch(self, positions: Tensor, directions: Tensor) -> Tensor:
        """The length [..., 1], in the space's measure, of one world unit along each direction."""
        velocity = torch.func.jvp(self.space.to_unit, (positions.detach(),), (directions.detach().contiguous(),))[1]
        return (velocity * velocity.new_tensor(self.space.sides)).norm(dim=-1, keepdim=True)

    def _locate(self, ray_samples: RaySamples) -> tuple[Tensor, Tensor]:
        positions = self._sample_locations = ray_samples.frustums.get_positions()
        density = self.density_fn(positions) * self.stretch(positions, ray_samples.frustums.directions)
        return self.space.to_unit(positions).reshape(-1, 3), density

    def get_normals(self) -> Tensor:
        assert self._sample_locations is not None, "normals are those of the samples last given to get_density"
        world_points = self._sample_locations.detach().reshape(-1, 3)
        return self.normals(self.space.to_unit(world_points), world_points).view_as(self._sample_locations)

    def get_outputs(
        self, ray_samples: RaySamples, density_embedding: Tensor | None = None
    ) -> dict[FieldHeadNames, Tensor]:
        components = self.get_density(ray_samples)[1] if density_embedding is None else density_embedding
        directions = ray_samples.frustums.directions.reshape(-1, 3)
        return {FieldHeadNames.RGB: self.head(components.flatten(0, -2), directions).view(*ray_samples.shape, 3)}

    def get_extra_state(self) -> dict[str, Any]:
        state = {"space": dataclasses.asdict(self.space), "is_pruned": self.is_pruned, "step": self._step}
        state |= {"defers_shading": self.defers_shading}
        return state if self.part is None else state | {"part": self.part.to_state()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.space, self.is_pruned, self._step = Space(**state["space"]), state["is_pruned"], state["step"]
        self.defers_shading = state.get("defers_shading", False)
        self.part = Part.from_state(state["part"]) if "part" in state else None

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        self.clearances = self.clearances.new_empty(state[prefix + "clearances"].shape)
        super()._load_from_state_dict(state, prefix, *args)
