"""Tables of labels, patients and splits, and joining them to the files."""
