"""`zoo.export`.

`rows.py` says which pieces of which files the rows need, `clips.py` makes one piece, and
`folder.py` puts the pieces where a writer wants them, and finds them there at the next run.
"""
