"""The default reader.

`source` opens a file, `index` says which packet holds which frame (from `mp4` tables or from a
`scan` of the packets), `planned` decodes only what the wanted frames need, and `convert` scales
them while they are still YUV. Where an index cannot be trusted, `in_order` decodes from the start.
`look` says whether a player would do more, which `colour` and `deinterlace` then do.
"""
