"""Report sections that summarize the results of several experiments."""
