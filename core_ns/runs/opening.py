"""Opens a finished run for our own commands."""

from pathlib import Path
from typing import Any

import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.utils.eval_utils import eval_setup
from torch import Tensor
from yaml import YAMLError

from core_ns.errors import UserError
from core_ns.runs.checkpoint import list_checkpoints


def open_run(config_path: Path) -> Any:
    """The pipeline of the run that `config_path` lies in, wherever its folder has been moved."""
    if not config_path.is_file():
        raise UserError(f"There is no run at {config_path}. Name the config.yml in a run's folder.")

    def beside_config(config: TrainerConfig) -> TrainerConfig:
        config.relative_model_dir = config_path.absolute().parent / config.relative_model_dir
        if not (found := list_checkpoints(config.relative_model_dir)):
            raise UserError(f"{config.relative_model_dir} holds no checkpoint.")
        config.load_step = int(found[-1].stem.removeprefix("step-"))
        return config

    try:
        return eval_setup(config_path, test_mode="test", update_config_callback=beside_config)[1]
    except (YAMLError, UnicodeDecodeError, AssertionError) as error:
        raise UserError(f"{config_path} is not the config.yml of a run ({type(error).__name__}).") from error


def to_input_frame(outputs: DataparserOutputs) -> Tensor:
    """[4, 4] in double precision: from a point of the model's frame to the capture's own frame and scale."""
    to_model = torch.eye(4, dtype=torch.float64)
    to_model[:3] = outputs.dataparser_scale * outputs.dataparser_transform[:3].double()
    return to_model.inverse()
