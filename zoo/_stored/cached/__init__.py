"""The stored outputs of functions that ran over a dataset: `zoo.cache` and `zoo.annotate`.

`run.py` checks a call, and `update.py` does its work. `keys.py` gives each output a key, from all
that its function reads; `compute.py` makes those that `store.py` lacks; `table.py` joins them to the
rows. `layout.py` is the format, and `opening.py` loads it.
"""
