"""What a user does with jobs, on any scheduler. Each thing takes a session."""
