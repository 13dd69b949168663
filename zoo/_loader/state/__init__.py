"""Where a loader is in its run, and the stored form of that."""
