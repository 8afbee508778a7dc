"""Runs the table functions over a stretch of days: reads, checks, stages and publishes."""
