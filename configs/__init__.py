"""The shipped recipes, installed as `anchorprobe.recipes` for `anchorprobe init`. Private."""
