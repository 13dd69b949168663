"""Small synthetic datasets in the real layouts."""
