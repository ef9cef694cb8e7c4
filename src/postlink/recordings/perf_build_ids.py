"""Addresses with a build id, `ID:0xADDRESS`, as in the summed text that llvm-profgen reads.

Such a text has no mappings. The id says which file an address is in, and a bare address is in the
main program. The text is rewritten to plain addresses, which keeps the usual kind quick to decode.
"""

import re

from postlink.recordings.target import Target, same_build_id

_ENTRY_WITH_ID = re.compile(rb":0x(?:[0-9a-f]{1,16}/|(?<=[0-9a-f]{8}:0x)[0-9a-f]{1,16}\s)")
# An address of an entry, or a frame. Events such as `mem:0x10:` and mappings do not match.
_ADDRESS = re.compile(
    rb"(?<![^\s/])(?:((?:[0-9a-f]{2})+):(0x[0-9a-f]{1,16})(?=[\s/])"
    rb"|(0x[0-9a-f]{1,16})(?=[\s/]))"
)
#: No processor can map this address.
_ELSEWHERE = b"0x4000000000000000"


class BuildIdPrefixes:
    def __init__(self, target: Target | None) -> None:
        self.own = target.build_id if target else None
        self.is_library = bool(target and any(re.search(r"\.so(\.|$)", n) for n in target.names))
        self.in_use = False
        #: The first id that is not the target's.
        self.other: bytes | None = None

    def rewrite(self, text: bytearray, end: int) -> bytes | None:
        """The first `end` bytes with plain addresses, or None if they need no change."""
        self.in_use = self.in_use or bool(_ENTRY_WITH_ID.search(text, 0, end))
        return _ADDRESS.sub(self._plain, bytes(text[:end])) if self.in_use else None

    def _plain(self, match: re.Match[bytes]) -> bytes:
        if match[3]:
            return _ELSEWHERE if self.is_library else match[3]
        build_id = bytes.fromhex(match[1].decode())
        if self.own and same_build_id(self.own, build_id):
            return match[2]
        self.other = self.other or build_id
        return _ELSEWHERE
