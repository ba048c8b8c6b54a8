"""Saved training states. Each is one checksummed file, and the one before it is kept."""

import io
from pathlib import Path
from typing import Any

import torch

from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.atomic import is_intact, write_sealed
from anchorprobe_core.storage.earlier import completed_document
from anchorprobe_core.storage.formats import stamped, unstamped


def saved_states(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("state-*.pt"))


def saved_step(folder: Path) -> int:
    return max((int(path.name.split("-")[1]) for path in saved_states(folder)), default=0)


def save_state(folder: Path, step: int, state: dict[str, Any]) -> None:
    torch.save(stamped("training-state", {"step": step, **state}), buffer := io.BytesIO())
    write_sealed(folder / f"state-{step:09d}.pt", buffer.getbuffer())
    for old in saved_states(folder)[:-2]:
        old.unlink()


def latest_state(folder: Path) -> Path | None:
    """The newest intact state. Damaged ones that are newer are set aside."""
    states = saved_states(folder)
    good = next((path for path in reversed(states) if is_intact(path)), None)
    for path in states[states.index(good) + 1 :] if good else states:
        say(f"{path} is truncated or damaged; {'using the state before it' if good else 'starting over'}")
        path.replace(path.with_suffix(".damaged"))
    return good


def load_state(path: Path) -> dict[str, Any]:
    state = unstamped("training-state", torch.load(path, map_location="cpu", weights_only=True), path)
    return completed_document("training-state", state)
