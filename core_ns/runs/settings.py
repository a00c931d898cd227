"""The settings that define a run, as plain values that a `weights_only` checkpoint can hold."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import reduce
from pathlib import Path
from typing import Any, cast, get_type_hints

from nerfstudio.engine.trainer import TrainerConfig

from core_ns.errors import UserError

STEPS = "max_num_iterations"
PLAN = (STEPS, "machine.seed", "pipeline", "optimizers")
# These say where things are, how much to do at once and what to report. They do not change what is learnt.
FREE_FIELDS = {"data", "eval_num_rays_per_chunk", "images_on_gpu", "masks_on_gpu", "lpips"}
DATAPARSER = "pipeline.datamanager.dataparser"


class UsualSteps(int):
    """A method's default for --max-num-iterations, which must be told from the same number typed to train on."""


def plan_settings(config: TrainerConfig) -> dict[str, Any]:
    """Flatten the plan into `{"pipeline.model.rank": 16, ...}`. The dataparser is named by its class."""
    settings = {DATAPARSER: type(get_setting(config, DATAPARSER)).__name__}
    for name in PLAN:
        _flatten(name, get_setting(config, name), settings)
    return settings


def restore_settings(config: TrainerConfig, saved: dict[str, Any]) -> list[str]:
    """Give the config a checkpoint's plan, and describe each change.

    A flag that contradicts the plan is refused, unless it asks for more steps.
    """
    # These modules import our methods, so they cannot be imported while ours are.
    from nerfstudio.configs.dataparser_configs import all_dataparsers
    from nerfstudio.configs.method_configs import all_methods

    if not isinstance(config.max_num_iterations, UsualSteps) and config.max_num_iterations > saved[STEPS]:
        saved = saved | {STEPS: config.max_num_iterations}
    # The command line is gone by now: a flag shows only as a value that differs from the default.
    given = plan_settings(config)
    defaults = plan_settings(cast(TrainerConfig, all_methods[str(config.method_name)]))
    if not isinstance(config.max_num_iterations, UsualSteps):
        del defaults[STEPS]
    if given[DATAPARSER] != defaults[DATAPARSER]:
        _flatten(DATAPARSER, type(get_setting(config, DATAPARSER))(), defaults)
    conflicts = [
        f"{_flag(name)} is {value}, not {given[name]}"
        for name, value in saved.items()
        if name in given and given[name] not in (value, defaults.get(name))
    ]
    if conflicts:
        raise UserError(
            f"A resumed run keeps the settings of its checkpoint, where {'; '.join(conflicts)}. "
            "Leave those flags out, or start a new run without --load-dir."
        )

    changes = []
    if saved[DATAPARSER] != given[DATAPARSER]:
        parsers = {type(parser).__name__: parser for parser in all_dataparsers.values()}
        if saved[DATAPARSER] not in parsers:
            raise UserError(f"The checkpoint needs the dataparser {saved[DATAPARSER]}, which is not installed.")
        set_setting(config, DATAPARSER, copy.deepcopy(parsers[saved[DATAPARSER]]))
        changes.append(saved[DATAPARSER])
        given = plan_settings(config)
    if unknown := sorted(saved.keys() - given.keys()):
        raise UserError(f"The checkpoint has settings that this release does not know: {', '.join(unknown)}.")
    for name, value in saved.items():
        if value != given[name]:
            restored = Path(value["path"]) if isinstance(value, dict) else value
            set_setting(config, name, restored)
            changes.append(f"{_flag(name)} {restored}")
    return changes


def apply_settings(config: TrainerConfig, values: Mapping[str, Any]) -> None:
    """Set values by the names of their flags, checked as the command line would check them."""
    known = {*plan_settings(config), "experiment_name"}
    for part in ("pipeline.datamanager", "pipeline.model"):
        known |= {f"{part}.{name}" for name in FREE_FIELDS - {"data"} if hasattr(get_setting(config, part), name)}
    for flag, value in values.items():
        if (name := flag.lstrip("-").replace("-", "_")) not in known or name == DATAPARSER:
            guesses = difflib.get_close_matches(name, known) or [each for each in known if each.endswith(f".{name}")]
            raise UserError(f"There is no setting {flag!r}." + "".join(f" Try {guess!r}." for guess in guesses[:1]))
        parent_name, _, key = name.rpartition(".")
        parent = get_setting(config, parent_name) if parent_name else config
        value = tuple(value) if isinstance(value, list) else value
        if is_dataclass(parent) and not _fits(value, kind := get_type_hints(type(parent))[key]):
            raise UserError(f"{flag} takes {kind}, and {value!r} is not that.")
        set_setting(config, name, value)


def _fits(value: Any, kind: Any) -> bool:
    from typeguard import TypeCheckError, check_type

    try:
        check_type(value, kind)
    except TypeCheckError:
        return False
    return True


def _flatten(name: str, value: Any, settings: dict[str, Any]) -> None:
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value) if field.name not in FREE_FIELDS}
    if isinstance(value, list) and not _is_plain(value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, child in value.items():
            _flatten(f"{name}.{key}", child, settings)
    elif isinstance(value, UsualSteps):
        settings[name] = int(value)
    elif isinstance(value, Path):
        settings[name] = {"path": str(value)}
    elif _is_plain(value):  # classes and functions are left out: no flag can change them
        settings[name] = value


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _child(node: Any, key: str) -> Any:
    if isinstance(node, list):
        return node[int(key)]
    return node[key] if isinstance(node, dict) else getattr(node, key)


def get_setting(config: TrainerConfig, name: str) -> Any:
    return reduce(_child, name.split("."), config)


def set_setting(config: TrainerConfig, name: str, value: Any) -> None:
    """`name` is a path such as "pipeline.model.resolution"."""
    *parents, key = name.split(".")
    parent: Any = reduce(_child, parents, config)
    (parent if isinstance(parent, dict) else vars(parent))[key] = value


def _flag(name: str) -> str:
    return "the dataparser" if name == DATAPARSER else "--" + name.removeprefix(DATAPARSER + ".").replace("_", "-")
