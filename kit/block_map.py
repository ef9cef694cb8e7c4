"""Writes block maps by the format's description, and makes random ones."""

from dataclasses import dataclass, field

from hypothesis import strategies as st

from kit.elf import uleb

OLD_TYPE, NEW_TYPE = 0x6FFF4C08, 0x6FFF4C0A
ENTRY_COUNT, FREQUENCY, PROBABILITY, RANGES, OMITTED, CALLS, HASH, POST_LINK = (
    1 << bit for bit in range(8)
)


@dataclass
class Block:
    id: int
    offset: int
    size: int
    metadata: int = 0
    calls: list = field(default_factory=list)
    hash: int = 0
    frequency: int = 0
    post_link: int = 0
    #: (successor, probability, post-link count)
    edges: list = field(default_factory=list)


@dataclass
class Record:
    """`ranges` holds (base, blocks). A version of None stands for the old section type."""

    ranges: list
    version: int | None = 5
    features: int = 0
    entry_count: int = 0

    @property
    def blocks(self):
        """Each stored block with its address."""
        ranges = [] if self.features & OMITTED else self.ranges
        return [(base + block.offset, block) for base, blocks in ranges for block in blocks]

    def encode(self, elf):
        has = self.features.__and__
        data = b""
        if self.version is not None:
            data += elf.pack("BH" if self.version >= 5 else "BB", self.version, self.features)
        data += uleb(len(self.ranges)) if has(RANGES) else b""
        for base, blocks in self.ranges:
            data += elf.pack("A", base) + uleb(len(blocks))
            end = 0
            for block in [] if has(OMITTED) else blocks:
                data += self._encode_block(elf, block, end)
                end = block.offset + block.size
        data += uleb(self.entry_count) if has(ENTRY_COUNT) else b""
        for _, block in self.blocks:
            if has(FREQUENCY):
                data += uleb(block.frequency) + (uleb(block.post_link) if has(POST_LINK) else b"")
            if has(PROBABILITY):
                data += uleb(len(block.edges))
                for edge in block.edges:
                    data += b"".join(map(uleb, edge if has(POST_LINK) else edge[:2]))
        return data

    def _encode_block(self, elf, block, previous_end):
        version = self.version or 0
        fields = [block.id] if version >= 2 else []
        fields.append(block.offset - previous_end if version else block.offset)
        last_call = 0
        if self.features & CALLS:
            fields.append(len(block.calls))
            for call in block.calls:
                fields.append(call - last_call)
                last_call = call
        data = b"".join(map(uleb, [*fields, block.size - last_call, block.metadata]))
        return data + (elf.pack("Q", block.hash) if self.features & HASH else b"")


def add_map(elf, records, text=1):
    """Add a section for the old records and one for the rest; return the records in file order."""
    old = [record for record in records if record.version is None]
    new = [record for record in records if record.version is not None]
    for kind, group in ((OLD_TYPE, old), (NEW_TYPE, new)):
        if group:
            data = b"".join(record.encode(elf) for record in group)
            elf.section(".llvm_bb_addr_map", data, type=kind, link=text)
    return old + new


_WORDS = st.integers(0, 2**64 - 1)
_EDGES = st.lists(st.tuples(st.integers(0, 300), st.integers(0, 2**31), _WORDS), max_size=2)


@st.composite
def _blocks(draw, version):
    blocks, end = [], 0
    for position in range(draw(st.integers(0, 3))):
        size = draw(st.integers(0, 300))
        block_id = draw(st.integers(0, 2**32 - 1)) if (version or 0) >= 2 else position
        offset = end + draw(st.integers(0, 200))
        calls = sorted(draw(st.lists(st.integers(0, size), max_size=2)))
        profile = (draw(_WORDS), draw(_WORDS), draw(_WORDS), draw(_EDGES))
        blocks.append(Block(block_id, offset, size, draw(st.integers(0, 31)), calls, *profile))
        end = offset + size
    return blocks


@st.composite
def records(draw, versions=(None, 0, 1, 2, 3, 4, 5)):
    version = draw(st.sampled_from(versions))
    features = draw(st.integers(0, {2: 0x1F, 3: 0x3F, 4: 0x7F, 5: 0xFF}.get(version, 0)))
    count = draw(st.integers(1, 3)) if features & RANGES else 1
    ranges = [(2 * draw(st.integers(0, 2**30)), draw(_blocks(version))) for _ in range(count)]
    return Record(ranges, version, features, draw(_WORDS))
