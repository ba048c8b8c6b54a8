"""Which images are not independent: copies of one picture, and pictures of one subject."""
