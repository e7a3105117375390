"""The options that several verbs share, and the reading of them."""
