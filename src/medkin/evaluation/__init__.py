"""Scores of a model's outputs: classification, regression and retrieval."""
