"""The built-in readers, samplers, transforms and label loaders.

Nothing here is imported by users: reach the parts by name, through `zoo.open_video`,
`zoo.sampler`, `zoo.transform` and `zoo.read_labels`.
"""
