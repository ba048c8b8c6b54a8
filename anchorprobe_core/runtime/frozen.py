"""The CPU's fast path: a pass as a fixed graph, of which each core runs its own small batches."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch import Tensor

from anchorprobe_core.runtime.fusing import fuse
from anchorprobe_core.runtime.tracing import Pass, traced

_PIXELS_IN_CACHE = 4 * 224 * 224


def rows_in_cache(shape: tuple[int, int]) -> int:
    """How many images of that height and width one core should take at once: a power of two."""
    return 1 << max(0, (_PIXELS_IN_CACHE // (shape[0] * shape[1])).bit_length() - 1)


def can_freeze() -> bool:
    """On this processor."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def prefers_onednn() -> bool:
    """For linear layers. With AVX2, MKL's are faster."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


class Frozen:
    """`forward` with the weights that it has now, for inputs like `example`. It may raise anything if that cannot be.

    Each batch has one shape and one thread, so not even the rounding depends on the number of cores.
    """

    def __init__(self, forward: Pass, example: Tensor) -> None:
        self._blank = torch.zeros_like(example)
        self._cores = ThreadPoolExecutor(torch.get_num_threads(), initializer=torch.set_num_threads, initargs=(1,))
        with _on_one_thread(), torch.no_grad():
            self._graph = traced(forward, example)
            fuse(self._graph, linear_layers=prefers_onednn())

    def __call__(self, x: Tensor) -> list[Tensor]:
        with _on_one_thread():  # It also undoes the cores' setting, which would be that of every later thread.
            parts = list(self._cores.map(self._pass, x.split(len(self._blank))))
        return [torch.cat(column) for column in zip(*parts, strict=True)]

    @torch.no_grad()
    def _pass(self, x: Tensor) -> list[Tensor]:
        whole = x
        if x.shape != self._blank.shape or x.stride() != self._blank.stride():
            whole = self._blank.clone()
            whole[: len(x)] = x
        return [output[: len(x)].clone() for output in self._graph(whole)]  # A view would keep all tokens alive.


@contextmanager
def _on_one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
