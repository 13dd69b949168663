"""A call of `zoo.load`, checked: its dataset, its root and its options."""
