"""Running a model over items, paths or arrays."""
