"""A reader for each kind of data set."""
