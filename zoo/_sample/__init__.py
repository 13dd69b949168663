"""How a row becomes a sample."""
