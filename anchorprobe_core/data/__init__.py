"""Every dataset as one kind of manifest. `load` makes it."""
