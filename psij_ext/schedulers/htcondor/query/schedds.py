"""Which schedd gets a job, and which one an id with no `@` means. None stands for the one that needs no name."""

from __future__ import annotations

import re
from contextlib import suppress

from psij_ext.core.errors import Misconfigured, Unreadable
from psij_ext.core.lazy import cached_property
from psij_ext.schedulers.htcondor.query import archive
from psij_ext.schedulers.htcondor.settings import DAEMON_NAME, HTCondorSettings
from psij_ext.schedulers.htcondor.tools import CondorTools, Configuration
from psij_ext.store.layout import Workdir

#: In the index of clusters: jobs have gone to this machine's own schedd, so the ids with no `@` there are its ids.
_HAS_LOCAL_JOBS = "local"


def _address_in(configuration: Configuration | None) -> str | None:
    given = configuration.values.get("SCHEDD_HOST") if configuration else None
    return given if given and not re.fullmatch(DAEMON_NAME, given) else None


class Schedds:
    """SCHEDD_HOST can differ at each login, so an id must not depend on it."""

    def __init__(self, tools: CondorTools, settings: HTCondorSettings, workdir: Workdir) -> None:
        self._tools = tools
        self._setting = settings.schedd
        self._host = workdir.host
        self._workdir = workdir
        self._plain_workdir = Workdir(workdir.host, settings, lambda: tools.site_key(without_schedd_host=True))
        self._local_clusters: set[str] = set()
        self._has_looked_in_index = False
        #: True once it is certain that None means this machine's own schedd.
        self._none_is_local = False
        #: The SCHEDD_HOST that None means otherwise, if that is an address.
        self._address: str | None = None

    @property
    def default(self) -> str | None:
        return self._setting or self._schedd_host

    def of_bare_id(self, cluster: str) -> str | None:
        """An id that psij-ext gave out bare stays so. Any other means what it means to condor_q."""
        if self._setting:
            return self._setting
        if cluster in self._local_clusters or self._is_indexed_as_local(cluster):
            return None
        return None if self._schedd_host and cluster in self._bare_clusters else self._schedd_host

    def add_to_index(self, native_id: str, batch: str) -> None:
        entries, folders = {archive.index_name(native_id): batch}, {archive.index_folder(self._workdir)}
        if "@" not in native_id and self._none_is_local:
            entries[_HAS_LOCAL_JOBS] = ""
            folders.add(archive.index_folder(self._plain_workdir))  # where a login with any SCHEDD_HOST looks
        for folder in folders:
            self._workdir.write(folder, entries)

    def _is_indexed_as_local(self, cluster: str) -> bool:
        """For the first id alone: reading the configuration takes a program, but then serves any number of ids."""
        if self._has_looked_in_index:
            return False
        self._has_looked_in_index = True
        if not self._index_has(_HAS_LOCAL_JOBS, cluster):
            return False
        self._keep_to_local()
        self._local_clusters.add(cluster)
        return True

    def _index_has(self, *names: str) -> bool:
        folder = archive.index_folder(self._plain_workdir)
        return min(self._host.sizes([f"{folder}/{name}" for name in names], strict=False)) >= 0

    def _keep_to_local(self) -> None:
        self._tools.ignore_schedd_host()
        self._none_is_local = True

    def read_configuration(self) -> Configuration | None:
        """None at a site that wraps the tools, and leaves this one out."""
        with suppress(Misconfigured):
            return self._tools.own_configuration("SCHEDD_HOST", "SCHEDD_DAEMON_AD_FILE")
        return None

    def for_new_jobs(self, present: Configuration | None) -> str | None:
        """It becomes the default, as SCHEDD_HOST may have changed while this process ran."""
        address = _address_in(present)
        if (address and self._none_is_local) or self._address not in (None, address):
            error = Misconfigured(
                f"SCHEDD_HOST is or was the address {address or self._address}, which no id can carry"
            )
            raise error.advised("Set it to a schedd's name, and start again.")
        vars(self)["_schedd_host"] = name = self._named_in(present)
        vars(self).pop("_bare_clusters", None)
        return name

    @cached_property
    def _schedd_host(self) -> str | None:
        return self._named_in(self.read_configuration())

    def _named_in(self, configuration: Configuration | None) -> str | None:
        """The schedd that SCHEDD_HOST names, unless that is the local one."""
        if not configuration:
            return None
        found = configuration.values
        name = found.get("SCHEDD_HOST")
        if not name or name.lower() in self._local_names(found.get("SCHEDD_DAEMON_AD_FILE")):
            self._keep_to_local()
            return None
        if address := _address_in(configuration):
            self._address = address
            return None
        if self._index_has(_HAS_LOCAL_JOBS):
            self._keep_to_local()
        return name

    def _local_names(self, ad_file: str | None) -> list[str]:
        with suppress(Unreadable):
            if ad_file and (found := re.search(r'(?m)^Name = "(.*)"$', self._workdir.read(ad_file) or "")):
                return [found[1].lower(), found[1].lower().partition(".")[0]]
        return []

    @cached_property
    def _bare_clusters(self) -> set[str]:
        """Those whose ids were given out with no schedd's name."""
        return set(
            self._host.names(archive.index_folder(self._plain_workdir if self._none_is_local else self._workdir))
        )
