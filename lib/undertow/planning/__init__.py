"""Enumerate the requests of the current design, and estimate their cost."""
