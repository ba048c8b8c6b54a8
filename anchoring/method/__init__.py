"""The `[r, x - r]` wrapper, reference masking and the stem. Private."""
