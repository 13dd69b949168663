"""The table of a dataset: its rows, and how they are filtered, split and cut into windows."""
