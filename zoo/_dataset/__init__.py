"""`zoo.load` and `zoo.mix`, and the datasets that they return."""
