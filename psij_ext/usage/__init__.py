"""The anonymised usage export."""
