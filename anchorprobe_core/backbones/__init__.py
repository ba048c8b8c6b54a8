"""Building and saving models, and the checkpoint format."""
