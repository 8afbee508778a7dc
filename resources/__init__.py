"""Dagster resources: the store, the I/O manager over it, and BigQuery's client."""
