"""Results as JSON documents."""

import json
from contextvars import ContextVar
from dataclasses import fields
from typing import Any, BinaryIO

from postlink.core.names import as_unicode
from postlink.core.table import Table

#: Whether JSON has addresses as hex strings. jq and JavaScript round a number above 2^53.
hex_addresses = ContextVar("hex_addresses", default=False)
_ADDRESS_KEYS = ("address", "addresses", "site")


def write_json(value: Any, stream: BinaryIO) -> None:
    """A dataclass becomes an object, and a `Table` a list of them."""
    stream.write(json.dumps(_plain(value), indent=2).encode() + b"\n")


def _plain(value: Any, key: object = None) -> Any:
    if type(value) is int and hex_addresses.get() and str(key).endswith(_ADDRESS_KEYS):
        return hex(value)
    if isinstance(value, str):
        return as_unicode(value)
    if isinstance(value, dict):
        return {_plain(name): _plain(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, key) for item in value]
    if isinstance(value, Table):
        return [_plain(row._asdict()) for row in value]
    if hasattr(value, "__dataclass_fields__"):
        return {
            field.name: _plain(getattr(value, field.name), field.name) for field in fields(value)
        }
    return value
