"""The command line's grammar, and the options that several verbs share."""
