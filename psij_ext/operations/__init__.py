"""What psij-ext does with any scheduler. session.py is the way in."""
