"""The local store: Parquet files and `state.json` under one folder."""
