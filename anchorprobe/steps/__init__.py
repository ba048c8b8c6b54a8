"""The work of a study: a `Step` for each stage, and the plan of those that are left."""
