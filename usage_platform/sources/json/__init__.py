"""JSON lines and arrays. A line is archived as it stands, and parsed when it is needed."""
