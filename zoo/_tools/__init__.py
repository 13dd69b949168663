"""The tools. Each has a function in `zoo`, a command, or both."""
