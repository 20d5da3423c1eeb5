"""Checks a dataclass's fields against their annotations, and says what was expected."""

import os
from dataclasses import fields
from typing import Any

import msgspec
from msgspec import Meta, inspect

from .errors import MlffError

UNLIMITED = 2**31  # as an upper limit, it still refuses infinity


def within(minimum: float, maximum: float = UNLIMITED) -> Meta:
    return Meta(ge=minimum, le=maximum)


def _type_of(annotation: Any) -> inspect.Type:
    """Without the None of an optional type."""
    found = inspect.type_info(annotation)
    return found.types[0] if isinstance(found, inspect.UnionType) else found


def base_type(annotation: Any) -> type:
    """The plain type that a value has."""
    numbers = {inspect.BoolType: bool, inspect.IntType: int, inspect.FloatType: float}
    return numbers.get(type(_type_of(annotation)), str)


def _expectation(annotation: Any, value: Any, error: Exception) -> str:
    wanted = _type_of(annotation)
    if isinstance(wanted, inspect.LiteralType):
        return f"one of {', '.join(map(str, wanted.values))}"
    if isinstance(wanted, (inspect.IntType, inspect.FloatType)):
        if type(value) not in (int, base_type(annotation)):
            return base_type(annotation).__name__
        bounded = wanted.le != UNLIMITED or value > UNLIMITED
        return f"{wanted.ge} to {wanted.le}" if bounded else f"at least {wanted.ge}"
    return str(error).removeprefix("Expected ").partition(", got")[0].replace("`", "")


def check_fields(instance: Any) -> None:
    """Also turns paths and NumPy's numbers into plain values, in a frozen instance too."""
    for field in fields(instance):
        value = getattr(instance, field.name)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif getattr(value, "shape", None) == ():
            value = value.item()
        try:
            object.__setattr__(instance, field.name, msgspec.convert(value, field.type))
        except msgspec.ValidationError as error:
            expected = _expectation(field.type, value, error)
            raise MlffError(f"{field.name}: got {value!r}, expected {expected}") from None
