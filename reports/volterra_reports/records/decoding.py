"""Builds dataclasses from parsed JSON, and names the first value that does not fit their annotations."""

import dataclasses
import functools
import reprlib
import sys
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

_annotations = functools.cache(get_type_hints)


def decode(kind: Any, value: Any, where: str = "") -> Any:
    """Raises ValueError. Unknown keys are ignored, and a missing key takes its field's default."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        (present,) = set(arguments) - {NoneType}
        return None if value is None else decode(present, value, where)
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _decode_fields(kind, value, where)
    if origin is dict and isinstance(value, dict):
        keys, items = arguments
        return {
            decode(keys, key, where): decode(items, item, f"{where}.{key}") for key, item in value.items()
        }
    if origin in (tuple, list) and isinstance(value, list):
        kinds = arguments[:1] * len(value) if origin is list or arguments[-1] is ... else arguments
        if len(kinds) == len(value):
            return origin(decode(kinds[index], item, f"{where}[{index}]") for index, item in enumerate(value))
    if origin is Literal and value in arguments:
        return value
    if kind is float and type(value) in (int, float) and abs(value) <= sys.float_info.max:
        return float(value)
    if kind in (int, str, bool) and type(value) is kind:
        return value
    raise ValueError(f"{where.lstrip('.')} cannot be {reprlib.repr(value)}")


def _decode_fields(kind: Any, given: dict[str, Any], where: str) -> Any:
    values = {}
    for field in dataclasses.fields(kind):
        place = f"{where}.{field.name}"
        if field.name in given:
            values[field.name] = decode(_annotations(kind)[field.name], given[field.name], place)
        elif field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{place.lstrip('.')} is missing")
    try:
        return kind(**values)
    except ValueError as error:
        raise ValueError(f"{where.lstrip('.') or 'record'}: {error}") from error
