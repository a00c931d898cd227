"""Guards Numba's cache on disk, which trusts its files: a damaged one stops every run, or runs as machine code."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache

_DIGEST_BYTES = hashlib.sha256().digest_size


def compile_cached[Compiled](function: Any, compile: Callable[[bool], Compiled]) -> Compiled:
    """What `compile(cache=True)` gives, after any cached files of `function` that fail their checksum are deleted.

    The function's name must be its own among those in the cache. Where the cache cannot be written, it goes without.
    """
    try:
        folder = Path(FunctionCache(function).cache_path)
    except RuntimeError:  # Numba found no folder that it may write in
        return compile(False)
    seal, pattern = folder / f"{function.__name__}.sha256", f"*.{function.__name__}-*.nb[ic]"
    try:
        before = _checksum(folder, pattern)
        if not seal.is_file() or seal.read_bytes() != before:
            for path in folder.glob(pattern):
                path.unlink(missing_ok=True)
            before = b""
        compiled = compile(True)
    except OSError:
        return compile(False)
    with contextlib.suppress(OSError):
        if (after := _checksum(folder, pattern)) != before:
            seal.write_bytes(after)
    return compiled


def cached_bytes(function: Any, compile: Callable[[], bytes]) -> bytes:
    """What `compile` gives, kept under the name of `function` in Numba's folder, and made again if it is damaged."""
    path = None
    with contextlib.suppress(RuntimeError, OSError):  # no folder that Numba may write in, or no file yet
        path = Path(FunctionCache(function).cache_path) / f"{function.__name__}.bin"
        content, digest = (stored := path.read_bytes())[_DIGEST_BYTES:], stored[:_DIGEST_BYTES]
        if hashlib.sha256(content).digest() == digest:
            return content
    content = compile()
    if path is not None:
        with contextlib.suppress(OSError):
            path.write_bytes(hashlib.sha256(content).digest() + content)
    return content


def _checksum(folder: Path, pattern: str) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob(pattern)))).hexdigest().encode()
