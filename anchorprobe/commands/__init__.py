"""What each command does, in a file named as it is typed. `anchorprobe.cli` declares them."""
