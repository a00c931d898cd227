"""Kernel code that finds and reads the texels around a point of a factored grid."""

from typing import NamedTuple

from core_ns.kernels.language import WIDTH, Floats, Ints, Lanes, broadcast, f32, inline, load, prefetch, total
from tensorf_ns.ops.grid import RANK, TERMS

Vector = tuple[float, float, float]

CACHE_LINE = 16


class Grid(NamedTuple):
    """A `GridLayout` in registers. Read from memory, it would be read again after every write."""

    size: tuple[int, int, int]
    rank: int
    has_planes: bool


class Voxel(NamedTuple):
    """The lower corner of the voxel that holds a point, and how far into it the point lies."""

    corner: tuple[int, int, int]
    fraction: Vector


class Site(NamedTuple):
    """Where one term reads the factors. Its line runs along w, its plane's columns along u and its rows along v."""

    has_plane: bool
    rank: int
    line: int
    first: int
    """The plane's lower row, or for CP the u line."""
    second: int
    """The plane's upper row, or for CP the v line."""
    w: float
    u: float
    v: float


@inline
def read_grid(layout: Ints) -> Grid:
    return Grid((layout[0], layout[1], layout[2]), layout[RANK], layout[TERMS] == 3)


@inline
def is_vm_of_rank(grid: Grid, rank: int) -> bool:
    return grid.has_planes and grid.rank == rank


@inline
def vm_of_rank(grid: Grid, rank: int) -> Grid:
    """The same grid with its rank as a constant. Code that is given this has its loops unrolled, and no masks."""
    return Grid(grid.size, rank, True)


@inline
def read_vector(array: Floats, index: int) -> Vector:
    return array[3 * index], array[3 * index + 1], array[3 * index + 2]


@inline
def split(coordinate: float, size: int) -> tuple[int, float]:
    """The lower of the two texels around a coordinate of the unit cube, and the share of the upper one."""
    # Written so that NaN fails the comparison and ends as 0.
    position = coordinate if coordinate > 0.0 else 0.0
    position = (position if position < 1.0 else 1.0) * f32(size - 1)
    corner = min(int(position), size - 2)
    return corner, position - f32(corner)


@inline
def locate(grid: Grid, point: Vector) -> Voxel:
    """The voxel of a point, clamped to the unit cube."""
    i, x = split(point[0], grid.size[0])
    j, y = split(point[1], grid.size[1])
    k, z = split(point[2], grid.size[2])
    return Voxel((i, j, k), (x, y, z))


@inline
def sites_of(grid: Grid, voxel: Voxel) -> tuple[Site, Site, Site]:
    """The site of each term. CP has only the first."""
    (nx, ny, nz), rank, has_planes = grid
    (i, j, k), (x, y, z) = voxel
    lines = i * rank, (nx + j) * rank, (nx + ny + k) * rank
    zy = (nx + ny + nz + k * ny + j) * rank
    xz = (nx + ny + nz + (ny + i) * nz + k) * rank
    yx = (nx + ny + nz + (ny + nx) * nz + j * nx + i) * rank
    first, second = (zy, zy + ny * rank) if has_planes else (lines[1], lines[2])
    return (
        Site(has_planes, rank, lines[0], first, second, x, y, z),
        Site(has_planes, rank, lines[1], xz, xz + nz * rank, y, z, x),
        Site(has_planes, rank, lines[2], yx, yx + nx * rank, z, x, y),
    )


@inline
def interpolate(factors: Floats, start: int, rank: int, channel: int, fraction: float) -> tuple[Lanes, Lanes]:
    """The value between two neighbouring texels, and its gradient."""
    lower = load(factors, start + channel, rank - channel)
    grad = load(factors, start + rank + channel, rank - channel) - lower
    return lower + grad * fraction, grad


@inline
def read_term(factors: Floats, site: Site, channel: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """A term's components, and their gradients along w, u and v."""
    line, line_grad = interpolate(factors, site.line, site.rank, channel, site.w)
    first, first_grad = interpolate(factors, site.first, site.rank, channel, site.u)
    second, second_grad = interpolate(factors, site.second, site.rank, channel, site.u if site.has_plane else site.v)
    if site.has_plane:
        along_u, along_v = first_grad + (second_grad - first_grad) * site.v, second - first
        plane = first + along_v * site.v
    else:
        plane, along_u, along_v = first * second, first_grad * second, first * second_grad
    return line * plane, line_grad * plane, line * along_u, line * along_v


@inline
def prefetch_site(factors: Floats, site: Site) -> None:
    for offset in range(0, 2 * site.rank, CACHE_LINE):
        prefetch(factors, site.first + offset)
        prefetch(factors, site.second + offset)


@inline
def prefetch_planes(factors: Floats, grid: Grid, voxel: Voxel) -> None:
    """Starts to fetch the texels around a voxel. Lines are small enough to stay in the cache."""
    if grid.has_planes:
        sites = sites_of(grid, voxel)
        prefetch_site(factors, sites[0])
        prefetch_site(factors, sites[1])
        prefetch_site(factors, sites[2])


@inline
def _term_sum(factors: Floats, site: Site, lane: int) -> Lanes:
    result = broadcast(0.0)
    for channel in range(lane, site.rank, WIDTH):
        result += read_term(factors, site, channel)[0]
    return result


@inline
def sum_at(factors: Floats, grid: Grid, voxel: Voxel, lane: int) -> float:
    """The sum of all components at a point."""
    sites = sites_of(grid, voxel)
    result = _term_sum(factors, sites[0], lane)
    if grid.has_planes:
        result += _term_sum(factors, sites[1], lane) + _term_sum(factors, sites[2], lane)
    return total(result)
