"""Lists the splats of each tile of the screen, nearest first.

A splat gets a slot for each tile that its box covers. Slots follow the splats' own order, which is coherent in space,
so these passes stream through memory. Each tile's list is then sorted on its own, in the first cache.
"""

from core_ns.kernels.language import Ints, Work, inline
from core_ns.kernels.launch import kernel

SLOT_MASK = 0xFFFFFFFF
"""An entry of a tile's list holds its slot in these bits, and the depth above them."""
DIGITS = 256


@inline
def pack_box(left: int, right: int, top: int, bottom: int) -> int:
    """A splat's first and last column and row of blocks, as one number that is never negative."""
    return left | right << 15 | top << 30 | bottom << 45


@inline
def _unpack_box(box: int) -> tuple[int, int, int, int]:
    return box & 32767, box >> 15 & 32767, box >> 30 & 32767, box >> 45


@kernel(cpu_only=True)
def count_entries(work: Work, boxes: Ints, count: int, across: int, corners: Ints) -> None:
    """One item. Marks the corners of each box in a grid of tiles with one more row and column. Summed along both axes,
    the marks count each tile's entries.
    """
    for splat in range(count):
        if boxes[splat] >= 0:
            left, right, top, bottom = _unpack_box(boxes[splat])
            above, below = (top >> 3) * (across + 1), ((bottom >> 3) + 1) * (across + 1)
            corners[above + (left >> 3)] += 1
            corners[above + (right >> 3) + 1] -= 1
            corners[below + (left >> 3)] -= 1
            corners[below + (right >> 3) + 1] += 1


@kernel(cpu_only=True)
def fill_entries(
    work: Work,
    boxes: Ints,
    depth_bits: Ints,
    count: int,
    across: int,
    cursors: Ints,
    entries: Ints,
    slots: Ints,
    first_slots: Ints,
) -> None:
    """One item. Appends the splats to their tiles. A slot holds its splat, then 6 bits each of rows and columns."""
    slot = 0
    for splat in range(count):
        first_slots[splat] = slot
        if boxes[splat] >= 0:
            left, right, top, bottom = _unpack_box(boxes[splat])
            row, column, depth = top >> 3, left >> 3, depth_bits[splat] << 32
            # One loop, whose end is mispredicted once, where two nested ones would be for each row.
            for _ in range(((bottom >> 3) - row + 1) * ((right >> 3) - column + 1)):
                rows = 8 * max(top - 8 * row, 0) + min(bottom - 8 * row, 7)
                columns = 8 * max(left - 8 * column, 0) + min(right - 8 * column, 7)
                entry = cursors[row * across + column]
                cursors[row * across + column] = entry + 1
                entries[entry], slots[slot] = depth | slot, splat << 12 | rows << 6 | columns
                slot += 1
                is_last = column == right >> 3
                row, column = row + is_last, column + 1 - is_last * (column + 1 - (left >> 3))
    first_slots[count] = slot


@inline
def _sort_by_digit(source: Ints, target: Ints, first: int, end: int, shift: int, counts: Ints, base: int) -> None:
    for digit in range(base, base + DIGITS):
        counts[digit] = 0
    for entry in range(first, end):
        counts[base + (source[entry] >> shift & 255)] += 1
    place = first
    for digit in range(base, base + DIGITS):
        counts[digit], place = place, place + counts[digit]
    for entry in range(first, end):
        digit = base + (source[entry] >> shift & 255)
        place = counts[digit]
        target[place], counts[digit] = source[entry], place + 1


@kernel(grain=4, cpu_only=True)
def sort_entries(work: Work, starts: Ints, entries: Ints, spare: Ints, counts: Ints) -> None:
    """Sorts a tile's entries by depth, a byte at a time."""
    first, end = starts[work.item], starts[work.item + 1]
    if end - first > 1:
        for shift in range(32, 64, 16):
            _sort_by_digit(entries, spare, first, end, shift, counts, work.part * DIGITS)
            _sort_by_digit(spare, entries, first, end, shift + 8, counts, work.part * DIGITS)
