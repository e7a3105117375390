"""HTCondor pools that behave as real sites do."""

from support.clusters import HTCondorPool

SITES = {"htcondor": HTCondorPool}
