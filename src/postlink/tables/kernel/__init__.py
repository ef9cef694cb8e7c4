"""The Linux kernel's tables. Each has a reader of its own, so that a bad one hides no other.

`locate` finds a table's bytes and `entries` turns them into addresses and back. The other modules
declare the layouts of one table each, or of a few that belong together.
"""

from typing import Any

from postlink.tables.kernel import (
    alternatives,
    bugs,
    exceptions,
    jump_labels,
    orc,
    pci_fixups,
    site_lists,
    static_calls,
)
from postlink.tables.reader import Reader

READERS: tuple[Reader[Any], ...] = (
    *static_calls.READERS,
    orc.READER,
    jump_labels.READER,
    exceptions.READER,
    bugs.READER,
    *alternatives.READERS,
    pci_fixups.READER,
    *site_lists.READERS,
)
