"""What runs around the pipeline: launching runs, the sensor's decision, alerts and `ui`."""
