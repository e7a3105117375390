"""The history, for the usage export. history.py is the way in."""
