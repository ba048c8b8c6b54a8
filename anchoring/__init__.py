"""Anchoring for any torch module. Only the names in `__all__` are public; every submodule is private."""

from anchoring.files.lazy import lazy_exports

__all__ = ["Anchored", "draw_mask", "draw_references", "masked_loss", "widen_stem"]
__getattr__ = lazy_exports(
    __name__,
    Anchored="method.wrapper",
    draw_references="method.wrapper",
    draw_mask="method.masking",
    masked_loss="method.masking",
    widen_stem="method.stem",
)
