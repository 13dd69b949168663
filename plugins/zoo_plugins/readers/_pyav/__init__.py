"""The default reader. Start at `reader.py`.

`source` opens the container and its decoder. `index` says which packet holds which frame, from the
tables that `mp4` reads or from a `scan` of the packets. `stream` then gives frames by number:
`indexed` decodes only what they need, and `sequential` decodes from the start where no index can be
trusted. `convert` crops and scales a frame while it is still YUV. `cache` saves the work of opening.

A "plain decode" is one pass from the first packet that skips nothing. It defines what is correct.
"""
