"""The built-in readers, samplers, transforms and label loaders: plugins like any other."""
