"""`zoo.check`: all that would go wrong in a run, before it starts."""
