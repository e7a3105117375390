"""Settings as a PSI/J config object."""

from __future__ import annotations

from datetime import timedelta
from functools import cache, wraps
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any, Callable, ClassVar, TypeVar, Union, cast, get_type_hints

from psij import JobExecutorConfig
from typeguard import TypeCheckError, check_type

from psij_ext.inputs.settings import Settings
from psij_ext.inputs.values import MAX_INTEGER

C = TypeVar("C", bound="Config")
F = TypeVar("F", bound=Callable[..., Any])

_SETTING = Union[None, str, float, PathLike[str], timedelta, list[str], tuple[str, ...], dict[str, Any]]
_BATCH_DEFAULT_INTERVAL = 30


def check_argument(name: str, value: object, expected: Any) -> None:
    try:
        check_type(value, expected)
    except TypeCheckError as error:
        raise TypeError(f"{name}: {error}") from None


def checked(method: F) -> F:
    """Checks each argument against its annotation. typeguard's own decorator would compile the module again."""
    types = cache(lambda: get_type_hints(method))
    names = list(signature(method).parameters)

    @wraps(method)
    def call(*arguments: object, **keywords: object) -> object:
        for name, value in (*zip(names, arguments), *keywords.items()):
            if name in types():
                check_argument(name, value, types()[name])
        return method(*arguments, **keywords)

    return cast(F, call)


class Config(JobExecutorConfig):
    """Settings are read and set as attributes. Those that are not given come from the INI files."""

    settings_class: ClassVar[type[Settings]]

    def __init__(
        self,
        launcher_log_file: Path | None = None,
        work_directory: Path | str | None = None,
        *,
        config_file: Path | str | None = None,
        **settings: object,
    ) -> None:
        check_argument("config_file", config_file, Union[None, str, Path])
        settings["work_directory"] = work_directory
        for name, value in settings.items():
            check_argument(name, value, _SETTING)
        self.settings = self.settings_class.load(settings, str(config_file) if config_file else None)
        super().__init__(launcher_log_file, Path(self.settings.work_directory).expanduser())

    def __getattr__(self, name: str) -> Any:
        if name in self.settings_class.readers:
            return getattr(self.settings, name)
        raise AttributeError(f"{type(self).__name__} has no setting {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        is_setting = name in self.settings_class.readers
        if is_setting:
            self.settings.update({name: value})
        if not is_setting or name == "work_directory":
            super().__setattr__(name, value)

    @classmethod
    def adopt(cls: type[C], given: JobExecutorConfig | None) -> C:
        """Takes over what differs from the defaults in one of PSI/J's own config objects."""
        if isinstance(given, cls):
            return given
        if isinstance(given, Config):
            raise TypeError(f"config: expected {cls.__name__}, not {type(given).__name__}")
        if given is None:
            return cls()
        interval = getattr(given, "queue_polling_interval", _BATCH_DEFAULT_INTERVAL)
        return cls(
            given.launcher_log_file,
            None if given.work_directory == JobExecutorConfig.DEFAULT_WORK_DIRECTORY else given.work_directory,
            poll_interval=None if interval == _BATCH_DEFAULT_INTERVAL else interval,
            keep_days=MAX_INTEGER if getattr(given, "keep_files", False) else None,
        )
