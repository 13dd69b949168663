"""Prepared copies."""
