"""The runs of a study. A model is trained, imported or precomputed, and each is a kind of `Run`."""
