"""A host, a clock and two schedulers in memory, for testing what psij-ext itself decides."""
