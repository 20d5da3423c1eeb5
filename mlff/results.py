"""The base of every result that has several figures."""

from dataclasses import dataclass, field, fields
from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
class Result(dict[str, Any]):
    """A subclass is a frozen dataclass that is also the dict of its fields, as JSON has them.

    A field whose default is None is a part that may not apply. While it is None, it has no key.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, eq=False)(cls)

    def __post_init__(self) -> None:
        for part in fields(self):  # type: ignore[arg-type]
            if (value := getattr(self, part.name)) is not None or part.default is not None:
                self[part.name] = value
