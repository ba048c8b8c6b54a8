"""The images of a study: its splits, sources and targets, folds, and which of them are copies of which."""
