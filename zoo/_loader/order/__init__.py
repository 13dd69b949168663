"""Which samples each rank gets at each step."""
