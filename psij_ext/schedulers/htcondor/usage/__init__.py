"""The history, for the usage export. history.py is the way in.

Nearly all of condor_history's time goes to parsing attributes that the export never shows. So where the files are at
hand, history_files.py divides them into blocks of records, and trimming.py picks out the needed attributes.
evaluator.py reads plain numbers and strings, and has condor_history evaluate each distinct expression once.

For a named schedd, over ssh, or with condor_history in `bin_overrides`, that tool reads the live history itself.
"""
