"""Results as JSON documents."""

import json
from contextvars import ContextVar
from typing import Any, BinaryIO

from postlink.core.names import as_unicode

#: Whether JSON has addresses as hex strings. jq and JavaScript round a number above 2^53.
hex_addresses = ContextVar("hex_addresses", default=False)
_ADDRESS_KEYS = ("address", "addresses", "site")


def write_json(value: Any, stream: BinaryIO) -> None:
    stream.write(json.dumps(_with_valid_text(value), indent=2).encode() + b"\n")


def _with_valid_text(value: Any, key: object = None) -> Any:
    if type(value) is int and hex_addresses.get() and str(key).endswith(_ADDRESS_KEYS):
        return hex(value)
    if isinstance(value, str):
        return as_unicode(value)
    if isinstance(value, dict):
        return {
            _with_valid_text(name): _with_valid_text(item, name) for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_with_valid_text(item, key) for item in value]
    return value
