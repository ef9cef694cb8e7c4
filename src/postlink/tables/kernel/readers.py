"""All readers of the kernel's tables. They are apart, since most files need only `landmarks`."""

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
