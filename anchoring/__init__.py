"""Anchoring for any torch module. Only the names in `__all__` are public; every submodule is private."""

from anchoring.method.masking import draw_mask, masked_loss
from anchoring.method.stem import widen_stem
from anchoring.method.wrapper import Anchored, draw_references

__all__ = ["Anchored", "draw_mask", "draw_references", "masked_loss", "widen_stem"]
