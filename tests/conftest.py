"""The live schedulers come from scripts/test.sh, through TESTBED_HTCONDOR and TESTBED_OAR."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support import DATA, htcondor_sites, need, oar_clusters
from support.bed import Bed
from support.clusters import HTCondorPool, Sshd
from support.scripted.world import World
from support.site_logins import Logins

SCHEDULERS = ("htcondor", "oar")
SITES = {**htcondor_sites.SITES, **oar_clusters.SITES}

for profile, examples in (("quick", 60), ("full", 1500)):
    settings.register_profile(
        profile, max_examples=examples, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="add the long runs")
    parser.addoption("--site", choices=list(SITES), help="run only the live tests, and all of them at this site")
    parser.addoption("--fault-jobs", type=int, default=200, help="how many jobs the seeded fault run submits")
    parser.addoption("--fault-seed", type=int, help="its seed; a new one by default")


def pytest_configure(config):
    settings.load_profile("full" if config.getoption("--full") else "quick")


def pytest_generate_tests(metafunc):
    """A test that takes `bed` runs on every scheduler, unless it lies in the folder of one or is marked `at(SITE)`."""
    if "cluster" in metafunc.fixturenames:
        home, marked = metafunc.definition.path.parent.name, metafunc.definition.get_closest_marker("at")
        sites = marked.args if marked else [home] if home in SCHEDULERS else SCHEDULERS
        if chosen := metafunc.config.getoption("--site"):
            sites = [chosen if site == SITES[chosen].name else site for site in sites]
        metafunc.parametrize("cluster", list(dict.fromkeys(sites)), indirect=True)


def _site_of(item):
    return item.callspec.params.get("cluster") if hasattr(item, "callspec") else None


def _is_wanted(config, item):
    if item.get_closest_marker("full") and not config.getoption("--full"):
        return False
    return config.getoption("--site") in (None, _site_of(item))


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _is_wanted(config, item)])
    items[:] = [item for item in items if _is_wanted(config, item)]


@pytest.hookimpl(tryfirst=True)
def pytest_itemcollected(item):
    site = SITES.get(_site_of(item))
    if site and item.originalname in site.left_out:
        item.add_marker(pytest.mark.skip(reason=site.left_out[item.originalname]))
    if site and site.name == "oar":
        # Each worker has an HTCondor pool of its own, but all share the OAR cluster.
        if item.get_closest_marker("whole_cluster"):
            item.add_marker("alone")
        if item.get_closest_marker("full_on_oar") and not item.config.getoption("--site"):
            item.add_marker("full")


@pytest.fixture(scope="session")
def scratch():
    """Short, since daemons put sockets in it."""
    folder = Path(tempfile.mkdtemp(prefix="psij-"))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def folder(scratch, monkeypatch):
    """The current and home directory of one test."""
    own = Path(tempfile.mkdtemp(dir=scratch))
    monkeypatch.chdir(own)
    monkeypatch.setenv("HOME", str(own))
    monkeypatch.setenv("TEST_FOLDER", str(own))  # for a job that runs in a scratch directory
    for name in ("PSIJ_EXT_CONFIG", "ANON_SALT"):
        monkeypatch.delenv(name, raising=False)
    return own


@pytest.fixture(scope="session")
def sshd(scratch):
    need(os.path.exists("/usr/sbin/sshd") and os.getuid(), "sshd, for an ordinary user,")
    server = Sshd(scratch / "sshd")
    yield server
    server.stop()


@pytest.fixture
def own_sshd(sshd, folder):
    """Starts an sshd that the test may stop, with options of its own."""
    servers = []
    yield lambda *options: servers.append(Sshd(folder / f"sshd{len(servers)}", *options)) or servers[-1]
    for server in servers:
        server.stop()


@pytest.fixture
def logins(own_sshd, folder, monkeypatch):
    return Logins(folder, own_sshd, monkeypatch)


@pytest.fixture(scope="session")
def pool_at(scratch):
    """Starts the pool of an HTCondor site when it is first asked for."""
    pools = {}

    def pool(site):
        need(os.environ.get("TESTBED_HTCONDOR"), "HTCondor")
        if site not in pools:
            pools[site] = SITES[site](scratch / site)
        return pools[site]

    yield pool
    for started in pools.values():
        started.stop()


@pytest.fixture
def htcondor(pool_at):
    return pool_at("htcondor")


@pytest.fixture
def cluster(request):
    site = SITES[request.param]
    need(os.environ.get(site.variable), f"the site {request.param}")
    if site.name == "htcondor":
        return request.getfixturevalue("pool_at")(request.param)
    return site(request.getfixturevalue("sshd"))


@pytest.fixture
def bed(cluster, folder, monkeypatch, request):
    if cluster.name == "htcondor":
        cluster.admit(folder)
    own = Bed(cluster, folder)
    monkeypatch.setenv("PSIJ_EXT_CONFIG", str(own.ini))
    if request.node.get_closest_marker("whole_cluster"):
        cluster.wait_until_idle()
    yield own
    cluster.clear(folder)
    own.kill_watcher()


@pytest.fixture
def own_pool(folder, monkeypatch):
    """Starts an HTCondor pool with settings of the test's own, and gives its bed."""
    need(os.environ.get("TESTBED_HTCONDOR"), "HTCondor")
    pools = []

    def start(extra_config):
        pools.append(HTCondorPool(folder / "pool", extra_config))
        own = Bed(pools[-1], folder)
        monkeypatch.setenv("PSIJ_EXT_CONFIG", str(own.ini))
        return own

    yield start
    for pool in pools:
        pool.stop()


@pytest.fixture
def mpi_program(folder):
    """The fields of a spec that runs a real MPI program, whose ranks print RANK/SIZE/SUM_OF_RANKS."""
    need(shutil.which("mpicc"), "MPICH")
    subprocess.run(["mpicc", DATA / "sum.c", "-o", "sum"], check=True)
    return {"executable": "./sum", "launcher": "mpirun", "environment": {"UCX_TLS": "sm,self", "HYDRA_IFACE": "lo"}}


@pytest.fixture(params=SCHEDULERS)
def world(request, folder):
    """A scripted scheduler. `folder` keeps the user's own settings away."""
    return World(request.param)
