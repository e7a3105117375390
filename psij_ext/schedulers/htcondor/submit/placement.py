"""Decides whether a job runs among the submitter's files, or has its files sent to the node."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple, Protocol

from psij_ext.core.errors import Unsupported
from psij_ext.inputs import values
from psij_ext.inputs.specs.attributes import custom_field
from psij_ext.schedulers.htcondor.formats import native
from psij_ext.schedulers.htcondor.settings import transfer_mode

if TYPE_CHECKING:
    from psij_ext.core.request import Request

#: The mode in which HTCondor decides at each start.
IF_NEEDED = "if_needed"
#: How many of the pool's slots can use the submitter's files.
ALL, SOME, NONE, UNKNOWN = "all", "some", "none", "unknown"

_NEEDS_TRANSFER = (
    *("transfer_input", "transfer_output", "when_to_transfer"),
    *("output_destination", "output_directory", "checkpoint_destination"),
)
_NAMES_A_DOMAIN = re.compile(r"(?i)FileSystemDomain\s*(==|=\?=|(=!=|isnt)\s*undefined)").search
_SIZE = re.compile(r"(?i)([0-9]+(?:\.[0-9]+)?) *(?:([KMGT])B?)?").fullmatch


class Disk(NamedTuple):
    slots: str
    #: A slot can use the files if it has both. With another UID_DOMAIN it runs jobs under another account.
    file_system_domain: str = ""
    uid_domain: str = ""

    @property
    def constraint(self) -> str:
        same_disk = f"FileSystemDomain == {native.string(self.file_system_domain)}"
        return f"({same_disk} && UidDomain == {native.string(self.uid_domain)}) =?= true"


class PoolFacts(Protocol):
    """What a job's description depends on. surroundings.py finds it out."""

    @property
    def default_schedd(self) -> str | None: ...

    def release_rules(self, schedd: str | None) -> tuple[str, ...]: ...

    def disk(self, schedd: str | None, own_domain: str | None = None) -> Disk: ...

    def fits_sharing_slot(self, disk: Disk, attributes: dict[str, str], needs: str) -> bool: ...


class Placement(NamedTuple):
    #: no, yes, spool or IF_NEEDED.
    transfer: str
    #: The pool makes it necessary, so the job may have been written for a shared disk.
    is_automatic: bool = False
    #: What a slot must meet besides.
    requirement: str | None = None

    @property
    def should_transfer_files(self) -> str:
        return {"no": "NO", IF_NEEDED: "IF_NEEDED"}.get(self.transfer, "YES")


def asked_mode(own: dict[str, str], setting: str, *, has_image: bool) -> str:
    """What the user's own words come to: no, yes, spool, or auto if they leave it open. Takes them out of `own`."""
    mode = transfer_mode(own.pop("file_transfer", setting), "file_transfer")
    wish = own.pop("should_transfer_files", "").lower()
    needed = has_image or any(key.startswith(_NEEDS_TRANSFER) for key in own)
    if wish not in ("", "yes", "no", "if_needed", "true", "false"):
        raise values.wrong("should_transfer_files", "YES, NO or IF_NEEDED", wish)
    if wish in ("no", "false"):
        if needed:
            raise Unsupported(
                "should_transfer_files = NO does not go with an image or a list of files",
                field=custom_field("should_transfer_files"),
            )
        return "no"
    if mode in ("auto", "no") and (needed or wish):
        return "yes"
    # Whether such an image sees the shared disk is up to the site, so an explicit `no` is believed.
    return "yes" if mode == "auto" and "+SingularityImage" in own else mode


def vouches_for_disk(own: dict[str, str]) -> bool:
    """A requirement on the domain replaces HTCondor's own, for pools that share a disk and do not say so."""
    return "requirements" in own and bool(_NAMES_A_DOMAIN(own["requirements"]))


def by_the_pool(request: Request, own: dict[str, str], schedd: str | None, pool: PoolFacts) -> Placement:
    if vouches_for_disk(own):
        return Placement("no")
    disk = pool.disk(schedd, own.get("+FileSystemDomain", "").strip('"'))
    if disk.slots == UNKNOWN:
        return Placement(IF_NEEDED, is_automatic=True)
    if disk.slots == ALL:
        return Placement("no")
    if disk.slots == SOME and pool.fits_sharing_slot(disk, *_for_matching(request, own)):
        return Placement("no", requirement=f"TARGET.UidDomain == {native.string(disk.uid_domain)}")
    return Placement("yes", is_automatic=True)


def _for_matching(request: Request, own: dict[str, str]) -> tuple[dict[str, str], str]:
    """The job's attributes, and what it needs of a machine, busy or not."""
    attributes = {key[1:]: value for key, value in own.items() if key.startswith("+")}
    needs = [own.get("requirements", "true")]
    sizes = {
        "Cpus": _amount(own.get("request_cpus"), "") or request.cores_per_node,
        "GPUs": _amount(own.get("request_gpus"), "") or request.gpus_per_node,
        "Memory": request.mebibytes_per_node or _amount(own.get("request_memory"), "M"),
        "Disk": _amount(own.get("request_disk"), "K"),
    }
    for name, size in sizes.items():
        attributes[f"Request{name}"] = str(size)
        needs.append(f"(Total{name} ?: 0) >= Request{name}")
    return attributes, " && ".join(needs)


def _amount(text: str | None, usual_unit: str) -> int:
    """In the usual unit; 0 for an expression, whose value is not known here."""
    if not (found := _SIZE(text or "")):
        return 0
    steps = "KMGT".index(found[2].upper()) - "KMGT".index(usual_unit) if found[2] else 0
    return int(float(found[1]) * 1024**steps)
