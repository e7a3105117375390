"""Everything that knows PSI/J."""
