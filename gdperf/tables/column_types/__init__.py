"""Column type inference and parsing: numbers, dates, durations and categories."""
