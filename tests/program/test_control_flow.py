"""Blocks and edges that are found in code with no block map."""

import numpy as np

import postlink
from kit import elf
from postlink.arch import architecture_of
from postlink.program.binary import image_of
from postlink.program.control_flow import (
    ENDS_BOLT_BLOCK,
    block_starts,
    decoded_blocks,
    possible_flow,
)
from postlink.tables.block_map_layout import Metadata

CODE = bytes.fromhex(
    "e807000000"  # 0x0 f: call g
    "75f9"  # 0x5    jne f
    "ffe0"  # 0x7    jmp *%rax
    "c3"  # 0x9    ret
    "eb00"  # 0xa    jmp g
    "c3"  # 0xc g: ret
)


def test_blocks_edges_and_calls_come_from_the_code(tmp_path):
    file = elf.Elf(type=elf.SHARED)
    file.code(CODE, 0x1000)
    with postlink.open(file.write(tmp_path / "app")) as binary:
        code = architecture_of(image_of(binary).file).decode(
            np.array([0x1000, 0x100C], np.uint64), np.array([12, 1])
        )
    no_leaders = np.zeros(0, int)
    blocks, by_block = decoded_blocks(code, no_leaders)
    assert (blocks.address - 0x1000).tolist() == [0, 7, 9, 10, 12]
    assert blocks.id.tolist() == [0, 1, 2, 3, 0]
    assert blocks.having(Metadata.HAS_RETURN).tolist() == [False, False, True, True, True]
    edges, calls, _ = possible_flow(blocks, by_block)
    assert np.column_stack(edges[:2]).tolist() == [[0, 0], [0, 1], [1, 2], [1, 3]]
    assert np.column_stack(calls[:2]).tolist() == [[0, 4], [3, 4]]
    for_bolt = block_starts(code, no_leaders, ENDS_BOLT_BLOCK)
    assert (code.address[for_bolt] - 0x1000).tolist() == [0, 7, 9, 12]
