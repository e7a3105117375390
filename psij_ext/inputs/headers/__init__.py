"""The lines of a job script that speak to a scheduler."""
