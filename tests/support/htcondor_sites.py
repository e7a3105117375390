"""HTCondor pools that behave as real sites do. docs/sites.md says which sites they imitate."""

import getpass
import os
import shlex
import subprocess
from pathlib import Path

from support import TESTBED, eventually
from support.clusters import HTCondorPool, free_port


def fixed_address():
    """Settings by which other machines can find the collector, also after a restart."""
    port = free_port()
    return f"COLLECTOR_HOST = 127.0.0.1:{port}\nSHARED_PORT_PORT = {port}\nCOLLECTOR_ADDRESS_FILE =\n"


def second_schedd(folder):
    """Settings for a schedd named second@HOST, with its own queue and history in this new folder."""
    folder.mkdir()
    return f"""
        SECOND = $(SCHEDD)
        SECOND_ARGS = -local-name SECOND
        SECOND.SCHEDD_NAME = second
        SECOND.SCHEDD_LOG = $(LOG)/SecondLog
        SECOND.SPOOL = {folder}
        SECOND.JOB_QUEUE_LOG = {folder}/job_queue.log
        SECOND.HISTORY = {folder}/history
        SECOND.SCHEDD_ADDRESS_FILE = {folder}/address
        SECOND.SCHEDD_DAEMON_AD_FILE = {folder}/ad
        DAEMON_LIST = $(DAEMON_LIST) SECOND
        DC_DAEMON_LIST = + SECOND
    """


class OtherAccountsNode:
    """Its daemons run as another user, and so does every job that it takes."""

    def __init__(self, name, config):
        self._ssh = ["/usr/bin/ssh", "-F", os.environ["TESTBED_OTHER_ACCOUNT"], "login"]
        self.user = self._run("id -un").strip()
        self.trust = f"SEC_DEFAULT_AUTHENTICATION = REQUIRED\nALLOW_WRITE = {getpass.getuser()}@* {self.user}@*\n"
        self._config = f"{self.trust}DAEMON_LIST = MASTER STARTD\nSTARTD_NAME = {name}\nMASTER_NAME = {name}\n{config}"
        self._config += f"\nUID_DOMAIN = nodes.example\nSHARED_PORT_PORT = {free_port()}\n"

    def _run(self, command, stdin=""):
        return subprocess.run([*self._ssh, command], input=stdin, capture_output=True, text=True, check=True).stdout

    def _control(self, verb):
        prefix = shlex.quote(os.environ["TESTBED_HTCONDOR"])
        command = f"PREFIX={prefix} bash -s {verb} {self.folder} >>{self.folder}/start.log 2>&1"
        self._run(command, (TESTBED / "htcondor-pool").read_text())

    def start(self):
        self.folder = self._run("mktemp -d /tmp/psij-node-XXXX").strip()
        self._run(f"chmod go+rx {self.folder}; cat >{self.folder}/condor_config.local", self._config)
        self._control("up")

    def stop(self):
        self._control("down")
        self._run(f"rm -rf {self.folder}")


class NoSharedDiskPool(HTCondorPool):
    """As OSPool and CHTC: the node is in other domains, and runs jobs under another account."""

    variable = "TESTBED_OTHER_ACCOUNT"
    shares_disk = False
    usual_commands = "should_transfer_files = YES\ntransfer_input_files = {name}.sh"
    left_out = {
        **dict.fromkeys(
            (
                "test_several_nodes",
                "test_one_of_psijs_own_launchers",
                "test_an_interactive_app",
                "test_jobs_that_share_an_output_file_append_to_it",
            ),
            "it needs a shared disk",
        ),
        **dict.fromkeys(
            (
                "test_macros_and_punctuation_stay_text",
                "test_arbitrary_text_arrives_byte_for_byte",
                "test_an_awkward_work_directory",
            ),
            "file transfer refuses such paths by name",
        ),
    }

    def __init__(self, folder):
        address = fixed_address()
        self.node = OtherAccountsNode("node", f"{address}FILESYSTEM_DOMAIN = node.example")
        super().__init__(folder, f"{address}{self.node.trust}DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD")

    def start(self):
        super().start()
        self.node.start()

    def stop(self):
        self.node.stop()
        super().stop()

    def admit(self, folder):
        """Jobs and tests signal to each other through files here. The work directory stays closed to the node."""
        folder.parent.chmod(0o711)
        folder.chmod(0o777)


class StrictPool(HTCondorPool):
    """As CERN and IGWN: rules for every job, and a login host that reaches its schedd through SCHEDD_HOST."""

    usual_commands = "should_transfer_files = NO\naccounting_group = usual\nrequest_disk = 10M"
    rules = """
        SUBMIT_REQUIREMENT_NAMES = Tag
        SUBMIT_REQUIREMENT_Tag = AcctGroup =!= undefined
        SUBMIT_REQUIREMENT_Tag_REASON = "accounting_group is required"
        SYSTEM_PERIODIC_REMOVE = JobStatus == 2 && time() - EnteredCurrentStatus > (MaxRuntime ?: SiteDefault ?: 1200)
        SYSTEM_PERIODIC_RELEASE_NAMES = Inputs
        SYSTEM_PERIODIC_RELEASE_Inputs = HoldReasonCode == 13 && NumHolds < 2 && time() - EnteredCurrentStatus > 8
        STARTER_JOB_ENVIRONMENT = "KRB5CCNAME=FILE:/node/me.cc http_proxy=http://node.example SITE_SCRATCH=/node"
        SCHEDD.EXTENDED_SUBMIT_COMMANDS = want_ospool = true
        DELEGATE_JOB_GSI_CREDENTIALS = false
    """

    def __init__(self, folder):
        address = fixed_address()
        super().__init__(folder, address + self.rules)
        schedd = eventually(lambda: self.run("condor_status", "-schedd", "-af", "Name").strip())
        self.suffix, self.unknown_id = f"@{schedd}", f"{self.unknown_id}@{schedd}"
        for part in ("log", "spool"):
            (folder / "login" / part).mkdir(parents=True)
        Path(folder, "login/config").write_text(f"""
            RELEASE_DIR = {os.environ["TESTBED_HTCONDOR"]}/usr
            LOCAL_DIR = {folder}/login
            {address}
            NETWORK_INTERFACE = 127.0.0.1
            ENABLE_IPV6 = false
            SEC_DEFAULT_AUTHENTICATION_METHODS = FS
            SCHEDD_HOST = {schedd}
            SUBMIT_ALLOW_GETENV = false
            SUBMIT_REQUEST_MISSING_UNITS = error
        """)
        self.environment = {"CONDOR_CONFIG": str(folder / "login/config")}

    def settings(self):
        return {**super().settings(), "additional_attributes": {"accounting_group": "usual", "request_disk": "10M"}}


SITES = {"htcondor": HTCondorPool, "no-shared-disk": NoSharedDiskPool, "strict": StrictPool}
