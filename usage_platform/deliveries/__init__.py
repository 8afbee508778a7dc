"""Everything that changes the archive: taking deliveries in, judging their rows, and taking them out."""
