"""The bash that runs on the nodes, and the Python that writes it."""
