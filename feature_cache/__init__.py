"""Checkpoint and images to features on disk. Private: use `anchorprobe.features`."""
