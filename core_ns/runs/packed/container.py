"""The envelope of a packed file, and the arrays and images in it. docs/formats.md describes them.

A packed file may come from anyone. So it is decoded only into typed records, and nothing is allocated for a size that
has not been checked.
"""

from __future__ import annotations

import io
import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from core_ns.errors import UserError

SUFFIX = ".ffscene"
VERSION = 1
MOST_BYTES = 200_000_000
_SIGNATURE = b"FFSCENE\n"
_HEADER = struct.Struct("<8sII")
"""The signature, the version, and the CRC-32 of all that follows."""
_LARGEST = 1e9
"""Of any number, so that its square is finite in single precision."""

Number = Annotated[float, msgspec.Meta(ge=-_LARGEST, le=_LARGEST)]
Vector = tuple[Number, Number, Number]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A map in the file. Decoding checks the type and the range of each of its fields."""


class Damaged(Exception):
    """The file holds what no packed file can. The message completes "it is damaged: ..."."""


def is_packed(path: Path) -> bool:
    """Whether `path` is meant as a packed file, by its name or by its first bytes."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return path.suffix.lower() == SUFFIX or file.read(len(_SIGNATURE)) == _SIGNATURE
    except OSError:
        return path.suffix.lower() == SUFFIX


def sealed(content: Record) -> bytes:
    """The whole file."""
    body = msgspec.msgpack.encode(content)
    return _HEADER.pack(_SIGNATURE, VERSION, zlib.crc32(body)) + body


def size_of(content: Record) -> int:
    """The bytes that a record takes in the file."""
    return len(msgspec.msgpack.encode(content))


def read_sealed[Content: Record](path: Path, kind: type[Content]) -> Content:
    """The record that `sealed` wrote. Call it within `refusing_damage`."""
    try:
        if (size := path.stat().st_size) > MOST_BYTES:
            raise UserError(f"{path} has {size / 1e6:,.0f} MB, and a packed file has at most {MOST_BYTES / 1e6:.0f}.")
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) < _HEADER.size or not content.startswith(_SIGNATURE):
        raise UserError(f"{path} is no packed file: it does not begin as those of ns-tensorf pack do.")
    (_, version, checksum), body = _HEADER.unpack_from(content), memoryview(content)[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise Damaged("it was cut short or changed")
    if version != VERSION:
        raise UserError(f"{path} has format version {version}, and this release reads {VERSION}. Upgrade fastfields.")
    return msgspec.msgpack.decode(body, type=kind)


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Turns what the block finds wrong with the file into one line."""
    try:
        yield
    except (Damaged, msgspec.DecodeError, RecursionError, UnicodeDecodeError, zlib.error) as fault:
        cause = ascii(str(fault)[:200])[1:-1]  # it may quote the file, whose text must not steer the terminal
        raise UserError(f"{path} is damaged: {cause}. Get it again, or pack the run again.") from None


def deflate(array: NDArray) -> bytes:
    """The values in row-major order, as a zlib stream."""
    return zlib.compress(array.tobytes(), 9)


def inflate(stream: bytes, dtype: str, shape: Sequence[int], what: str) -> NDArray:
    """The inverse of `deflate`, for finite values of a type such as "<f4". `what` names them in a refusal."""
    size, inflater = math.prod(shape) * np.dtype(dtype).itemsize, zlib.decompressobj()
    content = inflater.decompress(stream, size + 1)
    if len(content) != size or not inflater.eof:
        raise Damaged(f"{what} have the wrong size")
    array = np.frombuffer(content, dtype).reshape(shape).copy()
    if array.dtype.kind == "f" and not (np.abs(array.astype(np.float64)) <= _LARGEST).all():
        raise Damaged(f"{what} are not finite")
    return array


def deflate_bits(bits: NDArray[np.bool_]) -> bytes:
    """Each row starts a new byte, which lets zlib find it again in the next."""
    return deflate(np.packbits(bits, axis=-1))


def inflate_bits(stream: bytes, shape: Sequence[int], what: str) -> NDArray[np.bool_]:
    """The inverse of `deflate_bits`."""
    rows = inflate(stream, "u1", (*shape[:-1], -(-shape[-1] // 8)), what)
    return np.unpackbits(rows, axis=-1, count=shape[-1]).view(np.bool_)


def read_grey(file: bytes, kind: str, height: int, width: int) -> NDArray[np.uint8]:
    """The pixels of a grey image in Pillow's format `kind`, which is decoded only if it has this size."""
    try:
        with Image.open(io.BytesIO(file), formats=[kind]) as image:
            if image.size != (width, height) or image.mode != "L":
                raise Damaged("an image has the wrong size")
            return np.array(image)
    except (OSError, ValueError, SyntaxError, RuntimeError, EOFError, Image.DecompressionBombError):
        raise Damaged("an image cannot be decoded") from None
