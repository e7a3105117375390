"""The bash that runs on the nodes, and the Python that writes it.

job.sh starts one program. attend.sh stays beside it where there is work to do at its end: sent_files.sh then takes
its copy of the sent files away, and pack.sh starts the next row.
"""
