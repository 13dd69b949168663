"""From a call of `zoo.load` to rows, and from a row to a sample. Start at `load.py`."""
