"""From a file to pixels and their geometry."""
