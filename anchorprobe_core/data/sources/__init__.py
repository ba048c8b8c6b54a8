"""A reader for each kind of dataset."""
