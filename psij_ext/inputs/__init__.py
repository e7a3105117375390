"""What people write: specs, attributes, settings, and the values in them."""
