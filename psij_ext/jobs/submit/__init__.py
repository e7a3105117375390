"""Sending each job exactly once. submission.py is the way in.

1. plan.py checks every request, and sorts the requests into batches that each need one scheduler call. The user's files
   are then put in place, unless some of the jobs are in already.
2. A batch's files go into a new folder. Its name is unique, and goes into each job's record as its mark.
3. Under a token, the attempt is stored in a ledger before it is sent.
4. The batch is sent. If the reply is lost, we wait until the command is gone and then search for the mark.
5. The scheduler's submitter finishes the batch, as by telling the watcher. After a fault, it first looks at how far the
   earlier try got.
6. The ids go into the ledger. A repeat under the same token takes up each attempt where it stopped.

resubmit.py stores its order before it sends it under a token, and then notes each successor beside the old job. A later
call uses that token to find out how far an interrupted one got.
"""
