"""The specification of every solver that is timed."""
