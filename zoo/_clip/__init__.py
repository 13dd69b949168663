"""Turns one file into one clip: open, plan, read, transform, output. Start at `pipeline.py`."""
