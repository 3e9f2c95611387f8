"""Exported embeddings on disk, and searching them."""
