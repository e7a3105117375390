"""Another machine, over one ssh connection that all of a user's processes share."""
