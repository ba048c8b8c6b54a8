"""Reading the tensors of a user's file, without running any code that it holds."""

import argparse
import re
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.errors import UserError, first_line

Found = tuple[ModelCard, dict[str, Tensor]]
"""What every importer gives: a card, and the state that a checkpoint with that card holds."""
# The paper's authors evaluate the moving average, so it comes first.
_NESTS = ("model_ema", "state_dict_ema", "model", "state_dict")
_MAX_ENTRIES = 1_000_000


class StateFile(NamedTuple):
    name: str
    tensors: dict[str, Tensor]
    """By their dotted paths through the file's dicts."""
    nests: list[str]
    """Those of its dicts in which training scripts keep the model, the best first."""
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
    if not isinstance(state, dict) or not (tensors := _tensors_in(state, file)):
        raise UserError(f"{file} holds no state dict")
    nests = [nest for nest in _NESTS if isinstance(state.get(nest), dict)]
    return StateFile(file.name, tensors, nests, _statistics(state))


def _tensors_in(whole: dict[Any, Any], file: Path) -> dict[str, Tensor]:
    tensors, pending, entries = dict[str, Tensor](), [("", whole)], 0
    for prefix, inner in pending:
        entries += len(inner)
        if entries > _MAX_ENTRIES or prefix.count(".") > 64:
            raise UserError(f"the dicts of {file} hold each other, or more than {_MAX_ENTRIES:,} entries")
        tensors |= {f"{prefix}{key}": value for key, value in inner.items() if isinstance(value, Tensor)}
        pending += [(f"{prefix}{key}.", value) for key, value in inner.items() if isinstance(value, dict)]
    return {key: value for key, value in tensors.items() if key.rpartition(".")[2] != "n_averaged"}


class _Unread:
    """Stands in for paths, and for NumPy's numbers and arrays, whose constructors can be made to follow pointers."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def _plain_data() -> list[Any]:
    """What training scripts save beside their tensors."""
    makers = [f"{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")]
    unread = [f"numpy.{name}" for name in ("dtype", "ndarray", *makers)]
    unread += [f"pathlib{inner}.{system}Path" for inner in ("", "._local") for system in ("Posix", "Windows")]
    return [argparse.Namespace, *((_Unread, name) for name in unread)]


def _statistics(whole: dict[str, Any]) -> dict[str, list[float]]:
    found = {}
    for name, key in product(("args", "hyper_parameters", "config"), ("mean", "std")):
        arguments = vars(whole[name]) if isinstance(whole.get(name), argparse.Namespace) else whole.get(name)
        values = arguments.get(key) if isinstance(arguments, dict) else None
        if isinstance(values, list | tuple) and len(values) == 3 and all(isinstance(v, int | float) for v in values):
            found[key] = list(values)
    return found
