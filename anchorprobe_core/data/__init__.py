"""Every data set as one kind of manifest. `load` makes it."""
