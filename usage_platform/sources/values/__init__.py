"""Single values as people and programs write them: text, times, amounts, ids and user agents."""
