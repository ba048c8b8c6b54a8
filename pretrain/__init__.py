"""Images to a checkpoint and its reference sample. Private: use `anchorprobe pretrain`."""
