"""What training libraries and torch's own wrappers need of the loader."""
