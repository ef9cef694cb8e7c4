"""A small real program to try postlink on, with its source and the script that rebuilds it."""

from pathlib import Path

FOLDER = Path(__file__).parent
PROGRAM = FOLDER / "parcels"
