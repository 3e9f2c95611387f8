"""From a root and its tables to items and their splits."""
