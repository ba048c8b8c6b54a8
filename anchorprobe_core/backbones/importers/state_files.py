"""Reading a state dict from a user's file, without running any code that it holds."""

import argparse
import re
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.errors import UserError, first_line, listing

Found = tuple[ModelCard, dict[str, Tensor]]
"""What every importer gives: a card, and a state dict in timm's names."""
# The paper's authors evaluate the moving average, so it comes first.
_NESTS = ("model_ema", "state_dict_ema", "model", "state_dict")
_WRAPPERS = ("module.", "_orig_mod.", "net.")


class StateFile(NamedTuple):
    state: dict[str, Tensor]
    choices: list[str]
    """Which part of the file that is, if it has parts."""
    statistics: dict[str, list[float]]
    """The `mean` and `std` among the arguments of the training that wrote it."""


def read_state_file(file: Path) -> StateFile:
    state: Any
    try:
        if file.suffix == ".safetensors":
            state = safetensors.torch.load_file(file)
        else:
            with torch.serialization.safe_globals(_plain_data()):
                state = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # Zip, pickle and safetensors errors share no base class.
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserError(
                f"{file} holds more than tensors: opening its {refused[1]} could run code. "
                "If you trust the file, load it yourself and save the state dict alone"
            ) from error
        raise UserError(
            f"{file} is truncated, damaged, or holds more than tensors ({first_line(error).split('. ')[0]})"
        ) from error
    whole = state if isinstance(state, dict) else {}
    nests = [nest for nest in _NESTS if isinstance(whole.get(nest), dict)]
    state = whole[nests[0]] if nests else state
    if not isinstance(state, dict) or not state or not all(isinstance(v, Tensor) for v in state.values()):
        raise UserError(f"{file} holds no state dict, bare or under one of {', '.join(_NESTS)}")
    state.pop("n_averaged", None)
    while prefix := next((p for p in _WRAPPERS if all(key.startswith(p) for key in state)), None):
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    return StateFile(state, [_part_taken(file, nests)] if nests else [], _statistics(whole))


class _Unread:
    """Stands in for NumPy's numbers and arrays. Its own constructors can be made to follow pointers from the file."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def _plain_data() -> list[Any]:
    """What training scripts save beside their tensors."""
    makers = [f"{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")]
    return [argparse.Namespace, *((_Unread, f"numpy.{name}") for name in ("dtype", "ndarray", *makers))]


def _part_taken(file: Path, nests: list[str]) -> str:
    taken, *others = nests
    kind = "the moving average" if taken.endswith("_ema") else "the weights"
    return f"of {file.name}, it takes {kind} under {taken}" + (f", and not {listing(others)}" if others else "")


def _statistics(whole: dict[str, Any]) -> dict[str, list[float]]:
    found = {}
    for name, key in product(("args", "hyper_parameters", "config"), ("mean", "std")):
        arguments = vars(whole[name]) if isinstance(whole.get(name), argparse.Namespace) else whole.get(name)
        values = arguments.get(key) if isinstance(arguments, dict) else None
        if isinstance(values, list | tuple) and len(values) == 3 and all(isinstance(v, int | float) for v in values):
            found[key] = list(values)
    return found
