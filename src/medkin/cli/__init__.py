"""The command line: parsing and help."""
