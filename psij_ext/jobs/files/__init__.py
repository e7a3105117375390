"""Taking the user's files to jobs, and bringing their results back."""
