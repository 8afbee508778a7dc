"""Web servers' logs: their layouts, and the parts of a line."""
