"""Taking the user's files to jobs, by delivery.py, and bringing their results back, by fetch.py."""
