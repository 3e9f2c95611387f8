"""Prepared pictures and features, kept on disk."""
