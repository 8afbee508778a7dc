"""What `init` proposes for some files, and its account of what they will give."""
