"""`job.current_info`: a record that ood_core's own get_info.py can read too."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from psij_ext.core.model import Record

_TIMES = ("submission_time", "dispatch_time", "end_time")


class IsoTime(str):
    """ISO text that can also be formatted."""

    __slots__ = ()

    def strftime(self, format: str) -> str:
        """In this machine's zone: the script prints no offset, and the portal then assumes its own."""
        return datetime.fromisoformat(self).astimezone().strftime(format)


class JobInfo(Record):
    """Only `__dict__` is adapted. The attributes stay plain, since YAML and others refuse a subclass of str."""

    __slots__ = ()

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        fields = self.to_json()
        fields.update({name: IsoTime(fields[name]) for name in _TIMES if fields[name]})
        fields["wall_time"] = self.wall_time or 0
        return fields

    def __getstate__(self) -> None:
        """Before Python 3.11, copy and pickle would take `__dict__` for state to restore."""
