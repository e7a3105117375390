"""How jobs stand. jobs.py is the way in."""
