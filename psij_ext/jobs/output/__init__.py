"""Reading what a job printed."""
