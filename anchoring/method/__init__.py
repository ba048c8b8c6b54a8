"""The `[r, x - r]` wrapper, reference masking and the stem. Private.

Users' pickles, and their allow-lists for `torch.load`, name `anchoring.method.wrapper.Anchored`, so it must not move.
"""
