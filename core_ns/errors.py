"""The errors that users are meant to read, and how commands print them."""

import errno
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

if sys.platform == "linux":
    import resource  # now, since nothing can be loaded once the memory has run out

_FULL_DISK = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
# PyTorch and OpenCV have no class for a failed allocation on the CPU.
_ALLOCATOR_WORDS = "can't allocate memory", "out of memory", "std::bad_alloc", "Insufficient memory"
_GPU_WORDS = "CUDA out of memory", "CUDA error: out of memory", "CUDA_ERROR_OUT_OF_MEMORY"
# Under ulimit -v, the first thing to fail is as often a thread's stack or a library that is loaded late.
_ADDRESS_SPACE_WORDS = "can't start new thread", "failed to map segment", "annot allocate memory"


class UserError(Exception):
    """A problem that the user can mend. Its message gives the cause, and what to do."""


def nothing_to_export(is_cropped: bool) -> UserError:
    place = "the box that was asked for, which is in the model's frame" if is_cropped else "the scene"
    return UserError(f"The training views show no surface in {place}, so there is nothing to export.")


def plain_cause(error: BaseException | None) -> str | None:
    """One line for an error that is no fault of the program, and None for any other."""
    code = error.errno if isinstance(error, OSError) else None
    if isinstance(error, UserError):
        return str(error)
    if (relayed := f"\n{__name__}.UserError: ") in str(error):  # another rank's error arrives as its traceback
        return str(error).rpartition(relayed)[2].strip()
    if isinstance(error, OSError) and code in _FULL_DISK:
        return f"Cannot write {error.filename or 'a file'}: {error.strerror}. Free some space, or choose another place."
    if any(words in str(error) for words in _GPU_WORDS):
        return "The GPU's memory ran out. Close what else uses it, or ask for a lower resolution or smaller batches."
    if _is_lack_of_memory(error):
        return (
            "The memory ran out. Give the command more (see ulimit -v and any container's limit), or ask for a lower "
            "resolution or smaller images."
        )
    return None


def _is_lack_of_memory(error: BaseException | None) -> bool:
    """Whether `error`, or one that led to it, is a failed allocation. Libraries wrap those in errors of their own."""
    words = _ALLOCATOR_WORDS + _ADDRESS_SPACE_WORDS * _has_address_limit()
    while error is not None:
        is_allocation = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
        if is_allocation or any(each in str(error) for each in words):
            return True
        error = error.__context__
    return False


def _has_address_limit() -> bool:
    return sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY


@functools.cache
def report_errors_plainly() -> None:
    """Makes this process, which is a command, print an error's `plain_cause` in place of its traceback.

    nerfstudio's commands catch nothing, so that takes Python's own hooks. TensorBoard writes from a thread.
    """
    sys.excepthook = functools.partial(_report, sys.excepthook)
    threading.excepthook = functools.partial(_report, threading.excepthook)


def _report(usual_hook: Callable[..., Any], *details: Any) -> None:
    error = details[1] if len(details) > 1 else details[0].exc_value
    if (cause := plain_cause(error)) is not None:
        _print_once(cause)
    elif not isinstance(error, KeyboardInterrupt):
        usual_hook(*details)


@functools.cache  # a thread's error may be raised again in the main one
def _print_once(cause: str) -> None:
    print(f"Error: {cause}", file=sys.stderr)
