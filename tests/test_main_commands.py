"""The main commands, once each. `make test-lowest` runs them with the oldest libraries allowed."""

import pytest

from kit.tools import cli
from postlink.demo import PROGRAM, RECORDING


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("inspect PROGRAM", "x86-64 ELF PIE"),
        ("dump functions PROGRAM --format=parquet", "PAR1"),
        ('sql FROM"functions" PROGRAM', "main"),
        ("hot PROGRAM RECORDING --by edge", "find_zone(Parcel&)"),
        ("vtables PROGRAM RECORDING", "price_parcel"),
        ("profgen --binary PROGRAM RECORDING --format=text -o -", "_Z9find_zoneR6Parcel:"),
        ("layout PROGRAM RECORDING --clusters -", "_Z9find_zoneR6Parcel"),
        ("calls PROGRAM", "main"),
        ("stack PROGRAM", "main"),
        ("report PROGRAM --recording RECORDING -o -", "<!doctype html>"),
    ],
)
def test_command(command, expected):
    words = [{"PROGRAM": PROGRAM, "RECORDING": RECORDING}.get(w, w) for w in command.split()]
    assert expected.encode() in cli(*words, text=False).stdout
