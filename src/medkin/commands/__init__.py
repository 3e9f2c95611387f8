"""Each command as a Python function, in a module of its own name."""

SECTIONS = ("model", "data", "trainer", "seed_everything")
