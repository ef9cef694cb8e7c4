"""A small real program to try postlink on, with its source, a recording and their script."""

from pathlib import Path

FOLDER = Path(__file__).parent
PROGRAM = FOLDER / "parcels"
RECORDING = FOLDER / "parcels.data"
