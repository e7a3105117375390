"""How jobs stand: by the queue, the history and the event log. jobs.py is the way in."""
