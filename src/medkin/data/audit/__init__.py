"""Copies, leaks and shortcuts among the items."""
