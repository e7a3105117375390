"""Clearing the files of ended jobs."""
