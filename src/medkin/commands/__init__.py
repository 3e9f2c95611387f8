"""Each command as a Python function in a module of its own name, and the CLI over them."""
