"""Commands by their names and flags, inside the test process, which spares each its seconds of imports."""

import contextlib
import functools
import io
import sys
import threading
from importlib.metadata import entry_points
from types import SimpleNamespace

import pytest

from core_ns import errors


def _traceback(kind, error, trace):
    raise error


def errors_of(command, *flags):
    """What the command prints as it fails, or "". An error that would end in a traceback is raised."""
    name, *subcommand = command.split()
    (script,), at_exit, printed = entry_points(group="console_scripts", name=name), [], io.StringIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [name, *subcommand, *map(str, flags)])
        patch.setattr(sys, "excepthook", _traceback)
        patch.setattr(threading, "excepthook", threading.excepthook)
        exits = SimpleNamespace(register=lambda *call: at_exit.append(functools.partial(*call)))
        patch.setattr("core_ns.export.stock_outputs.atexit", exits)
        errors.report_errors_plainly.cache_clear()
        errors._print_once.cache_clear()
        try:
            script.load()()
        except SystemExit as stop:
            printed.write(f"exit status {stop.code}" if stop.code else "")
        except Exception as error:
            with contextlib.redirect_stderr(printed):
                sys.excepthook(type(error), error, error.__traceback__)
    for call in at_exit:
        call()
    return printed.getvalue().strip()


def succeed(command, *flags):
    assert errors_of(command, *flags) == ""


def contents(folder):
    """Every file's bytes, by its path below `folder`."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(cause, watched, command, *flags):
    """The command ends with one line that holds `cause`, and changes no file below `watched`."""
    before = contents(watched)
    (line,) = errors_of(command, *flags).splitlines()
    assert line.startswith("Error: ") and cause in line, line
    assert contents(watched) == before
