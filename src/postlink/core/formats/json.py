"""Results as JSON documents."""

import json
from typing import Any, BinaryIO

from postlink.core.names import as_unicode


def write_json(value: Any, stream: BinaryIO) -> None:
    stream.write(json.dumps(_with_valid_text(value), indent=2).encode() + b"\n")


def _with_valid_text(value: Any) -> Any:
    if isinstance(value, str):
        return as_unicode(value)
    if isinstance(value, dict):
        return {_with_valid_text(key): _with_valid_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_valid_text(item) for item in value]
    return value
