"""BigQuery SQL: conditions as polars expressions, the local dialect, and the views."""
