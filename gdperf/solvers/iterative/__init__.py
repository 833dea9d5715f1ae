"""Methods that iterate over the data, and their stopping rules."""
