"""A running job's checkpoints: each load is judged, and each save gets its record."""
