"""Decide which of a trial's two behaviours each reply shows."""
