"""BigQuery as a store and as a source of hits."""
