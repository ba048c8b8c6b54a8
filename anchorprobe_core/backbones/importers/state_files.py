"""Reading a state dict from a user's file, without running any code that it holds."""

import argparse
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.errors import UserError, first_line

Found = tuple[ModelCard, dict[str, Tensor]]
"""What every importer gives: a card, and a state dict in timm's names."""
# The paper's authors evaluate the moving average, so it comes first.
_NESTS = ("model_ema", "state_dict_ema", "model", "state_dict")
_WRAPPERS = ("module.", "_orig_mod.", "net.")


def read_state_file(file: Path) -> dict[str, Tensor]:
    state: Any
    try:
        if file.suffix == ".safetensors":
            state = safetensors.torch.load_file(file)
        else:
            with torch.serialization.safe_globals([argparse.Namespace]):
                state = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # Zip, pickle and safetensors errors share no base class.
        raise UserError(
            f"{file} is truncated, damaged, or holds more than tensors ({first_line(error).split('. ')[0]})"
        ) from error
    if isinstance(state, dict):
        state = next((state[nest] for nest in _NESTS if isinstance(state.get(nest), dict)), state)
    if not isinstance(state, dict) or not state or not all(isinstance(v, Tensor) for v in state.values()):
        raise UserError(f"{file} holds no state dict, bare or under one of {', '.join(_NESTS)}")
    state.pop("n_averaged", None)
    while prefix := next((p for p in _WRAPPERS if all(key.startswith(p) for key in state)), None):
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    return state
