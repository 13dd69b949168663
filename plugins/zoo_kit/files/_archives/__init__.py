"""Paths that pass through a tar, a zip or a Parquet file. Members are read in place."""
