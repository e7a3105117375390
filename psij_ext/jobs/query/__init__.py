"""Asking how jobs stand. find.py is the way in."""
