"""A tracker that a test steps by hand."""

from psij_ext.jobs.follow.track import Tracker
from support.scripted.world import spec


class Following:
    def __init__(self, world):
        self.world = world
        self._scheduler = world.scheduler()
        self.tracker = Tracker(self._scheduler, world.clock, world.threads.append, world.settings.poll_interval)

    def add(self, job):
        """Gives the list that gets each record that the job's listener is told of."""
        heard = []
        self.tracker.add(self._scheduler, [(job, heard.append)])
        return heard

    def submit(self, **custom):
        (record,) = self.world.submit_records(spec(**custom))
        return record.native_id, self.add(record)

    def run_for(self, seconds):
        """Gives the number of queries in that time."""
        clock, before = self.world.clock, self._queries()
        until = clock.now + seconds
        while clock.now < until:
            clock.sleep(min(self.tracker.step(clock.now), until) - clock.now)
        return self._queries() - before

    def _queries(self):
        return len(self.world.host.commands(self.world.cluster.query_tool))


def states(heard):
    """Without repeats, which come when only a detail changes."""
    words = [record.current_state for record in heard]
    return [word for word, before in zip(words, [None, *words]) if word != before]
