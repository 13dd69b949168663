"""From one file to one clip: open, plan, read, transform, output. Start at `pipeline.py`."""
