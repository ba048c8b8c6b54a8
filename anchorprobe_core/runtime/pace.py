"""Whether this process is getting anywhere.

Most work takes as long as it takes: hashing a dataset, waiting for a lock, fitting probes. Being alive is then
progress. Work that is on the clock is made of short steps, or is a wait for other ranks, and only a step is progress.
"""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from anchorprobe_core.errors import UserError

TIMEOUT_VARIABLE = "ANCHORPROBE_TIMEOUT"
_timed = _stepped = False
_excused_until = 0.0


def timeout() -> float:
    """The seconds without progress after which work counts as hung."""
    given = os.environ.get(TIMEOUT_VARIABLE) or "600"
    try:
        seconds = float(given)
    except ValueError:
        seconds = math.nan
    if not seconds >= 1:
        raise UserError(f'{TIMEOUT_VARIABLE} is "{given}"; expected a number of seconds, 1 or more')
    return seconds


@contextmanager
def on_the_clock(timed: bool = True) -> Iterator[None]:
    """With False, a long piece inside timed work."""
    global _timed
    before, _timed = _timed, timed
    note_step()
    try:
        yield
    finally:
        _timed = before


@contextmanager
def compiling(compiles: bool) -> Iterator[None]:
    """Around a step, which gets six times as long if it `compiles` the model."""
    global _excused_until
    _excused_until = time.monotonic() + 5 * timeout() if compiles else 0.0
    try:
        yield
    finally:
        _excused_until = 0.0


def note_step() -> None:
    global _stepped
    _stepped = True


def has_progressed() -> bool:
    """Since this was last asked."""
    global _stepped
    stepped, _stepped = _stepped, False
    return stepped or not _timed or time.monotonic() < _excused_until
