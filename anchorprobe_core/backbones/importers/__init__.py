"""Weights from elsewhere, as checkpoints of our own. `load` chooses the importer."""
