"""Running the user's own code for a module, and telling what that module computes."""
