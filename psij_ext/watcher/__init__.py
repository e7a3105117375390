"""The process that lets a job start once its dependencies are met and its throttle has room.

wrapper/watcher.py packs the package and the settings into one file that runs watch.py beside the scheduler. A job that
waits has a gate, which only the watcher opens. The usual tracker keeps the records fresh, waiting_room.py decides which
gates to open or close and which jobs to cancel, and watch.py has the scheduler's `Gates` do that until it is seen done.

A watcher must not leave just as new jobs arrive. So a submitter first announces itself and then checks that the watcher
is still at work, while the watcher first says that it leaves and then checks for announcements. On HTCondor the last
two are one conditional `condor_qedit`.

Of two watchers, the one that began last stays. On HTCondor it removes the other from the queue. On OAR it writes its
name into the file `at-work`, and the other leaves when it reads that. Neither needs a lock, which a dead host or a
missing disk could keep.
"""
