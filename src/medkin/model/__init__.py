"""A model, its recipe, its checkpoint, and running it over items."""
