"""What every other package builds on: the hit, days, names and errors."""
