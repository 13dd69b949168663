"""`zoo.curate`: from footage to a table of shots.

`curate.py` is the run. For each file, `reading.py` decodes it once, `shots.py` finds where its shots
begin and end, and `measuring.py` hands each shot to the measures. `page.py` draws the result.
"""
