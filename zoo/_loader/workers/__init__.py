"""How batches are loaded, in this process or in workers."""
