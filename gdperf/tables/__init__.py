"""Table files: read the cells, infer the column types, and fit the typed columns."""
