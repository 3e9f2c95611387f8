"""Contact sheets, plots, statistics and the HTML report."""
