"""JSON lines and arrays. A line is archived as it stands, in a large delivery beside its parsed values."""
