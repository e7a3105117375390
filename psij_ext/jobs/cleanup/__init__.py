"""Clearing the files of ended jobs. cleaner.py decides when, and batch_files.py tells results from the rest."""
