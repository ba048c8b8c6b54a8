"""Reading the tensors of a user's file, without running any code that it holds."""

import argparse
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.errors import UserError, first_line

Found = tuple[ModelCard, dict[str, Tensor]]
"""What every importer gives: a card, and the state that a checkpoint with that card holds."""
_NESTS = ("model", "state_dict", "model_ema", "state_dict_ema")
"""The trained weights come first. A moving average may still be mostly those that the run began with."""
_ARGUMENTS = ("args", "hyper_parameters", "hparams", "config", "cfg")
_ABOUT_INPUT = re.compile(r"(?i)data|norm|transform|preproc|input|model|backbone|train|val|test|args|cfg|conf|param")
_MAX_ENTRIES = 1_000_000


class StateFile(NamedTuple):
    name: str
    tensors: dict[str, Tensor]
    """By their dotted paths through the file's dicts."""
    nests: list[str]
    """Those of its dicts in which training scripts keep the model, the best first."""
    statistics: dict[str, list[tuple[float, ...]]]
    """The distinct values of `mean` and of `std` among the arguments of the training that wrote it. An empty
    one cannot be read."""
    timm_model: str | None
    """The model that timm's script trained, if that wrote it."""


def read_state_file(file: Path) -> StateFile:
    state: Any
    try:
        if file.suffix == ".safetensors":
            state = safetensors.torch.load_file(file)
        else:
            with torch.serialization.safe_globals([*_plain_data(), *_omegaconf_in(file)]):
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
    beside = {key: state[key] for key in ("mean", "std") if isinstance(state.get(key), list | tuple)}
    groups = list(_groups([beside, *(state.get(name) for name in _ARGUMENTS)]))
    by_timm = (str(own.get("model")) for own in groups if own.keys() >= {"model", "mean", "gp"})
    return StateFile(file.name, tensors, nests, _statistics(groups), next(by_timm, None))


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
    """Stands in for paths, for types, and for NumPy's arrays, whose constructors can be made to follow pointers."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _Node(_Unread):
    """Stands in for a part of an OmegaConf config, and keeps only its value."""

    value: Any = None

    def __setstate__(self, state: object) -> None:
        self.value = state.get("_content", state.get("_val")) if isinstance(state, dict) else None


def _plain_data() -> list[Any]:
    """What training scripts save beside their tensors."""
    makers = [f"{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")]
    unread = [f"numpy.{name}" for name in ("dtype", "ndarray", *makers)]
    unread += [f"pathlib{inner}.{system}Path" for inner in ("", "._local") for system in ("Posix", "Windows")]
    return [argparse.Namespace, *((_Unread, name) for name in unread)]


def _omegaconf_in(file: Path) -> list[Any]:
    """Such a config refers to its types and to the user's schema, so everything unknown gets an inert stand-in."""
    names = torch.serialization.get_unsafe_globals_in_checkpoint(file) if zipfile.is_zipfile(file) else []
    nodes: dict[str, Any] = {name: _Node for name in names if name.startswith("omegaconf.")}
    if not nodes:
        return []
    nodes["collections.defaultdict"] = lambda *_: {}
    return [(nodes.get(name, _Unread), name) for name in names if name != "argparse.Namespace"]


def _plain(value: Any) -> Any:
    return vars(value) if isinstance(value, argparse.Namespace) else value.value if isinstance(value, _Node) else value


def _groups(pending: list[Any]) -> Iterator[dict[Any, Any]]:
    """These arguments, and their groups that may be about the input. Noise, for one, has a mean too."""
    seen = set()
    for group in map(_plain, pending):
        if isinstance(group, dict) and id(group) not in seen:
            seen.add(id(group))
            pending += [value for name, value in group.items() if _ABOUT_INPUT.search(str(name))]
            yield group


def _statistics(groups: list[dict[Any, Any]]) -> dict[str, list[tuple[float, ...]]]:
    """From 0 to 1, though some scripts count from 0 to 255."""
    found: dict[str, dict[tuple[float, ...], None]] = {"mean": {}, "std": {}}
    for group in groups:
        own = {key: _colour(value) for name, value in group.items() if (key := _statistic_named(name))}
        scale = 255 if any(value > 2 for colour in own.values() for value in colour or ()) else 1
        for key, colour in own.items():
            if colour is None:
                found[key][()] = None
            elif colour and (key == "mean" or min(colour) > 0):
                found[key][tuple(value / scale for value in colour)] = None
    return {key: list(values) for key, values in found.items()}


def _statistic_named(name: object) -> str | None:
    match = re.fullmatch(r"(?:(?:ima?ge?|pixel|input|data|dataset|norm\w*)_)?(mean|std)", str(name).lower())
    return match and match[1]


def _colour(given: Any) -> list[float] | None:
    """Empty unless it is three numbers, or one for grey. None for an array that was not opened."""
    given = given.flatten()[:4].tolist() if isinstance(given, Tensor) else _plain(given)
    if isinstance(given, _Unread):
        return None
    values = list(map(_plain, given)) if isinstance(given, list | tuple) else []
    return (3 * values)[:3] if len(values) in (1, 3) and all(isinstance(one, int | float) for one in values) else []
