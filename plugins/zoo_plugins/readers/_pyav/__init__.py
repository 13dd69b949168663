"""The default reader. Start at `reader.py`.

`source` opens the container and its decoder. `index` says which packet holds which frame, from the
tables that `mp4` reads or from a `scan` of the packets, and then `offsets` can read those without the
container. `stream` gives frames by number: `indexed` decodes only what they need, and `sequential`
decodes from the start where no index can be trusted. `convert` hands each frame to the kernel.
`cache` saves the work of opening, and `serialise` has the format in which it stores an index.

A "plain decode" is one pass from the first packet that skips nothing. It defines what is correct.
"""
