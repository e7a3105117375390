"""The stored format. docs/work-directory.md describes it, and every later release must open it."""
