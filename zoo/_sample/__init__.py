"""How a row becomes a sample: `builder.py` runs each `Field` in turn, with one `SampleContext`."""
