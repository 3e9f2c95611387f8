"""A model of tensors, its recipe, and its checkpoint."""
