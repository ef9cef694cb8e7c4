"""`hot` over 1,000 recordings: one process, two, and a Dask cluster of two workers."""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import print_costs, side_by_side
from kit import POSTLINK, gnu_as
from kit.cluster import local_cluster
from kit.resampling import recording, split, write_with_samples

RECORDINGS = 1000
SAMPLES_EACH = 4000


def write_fleet(folder):
    """Each recording is a different random draw from the samples of a real one."""
    parts = split(recording())
    draw = random.Random(0)
    return [
        write_with_samples(parts, folder / f"{n:04}.data", draw.choices(parts[2], k=SAMPLES_EACH))
        for n in range(RECORDINGS)
    ]


def main():
    hot = [*POSTLINK, "hot", gnu_as.baseline(), "--by", "block", "--format", "csv"]
    with tempfile.TemporaryDirectory() as scratch, local_cluster(Path(scratch)) as cluster:
        folder, tenth = Path(scratch, "fleet"), Path(scratch, "tenth.txt")
        folder.mkdir()
        paths = write_fleet(folder)
        tenth.write_text("".join(f"{path}\n" for path in paths[::10]))
        os.sync()  # Or writing them back to disk would take one of the cores.
        size = sum(path.stat().st_size for path in paths)
        print(f"{RECORDINGS:,} recordings of {SAMPLES_EACH:,} samples each: {size / 1e9:.1f} GB\n")

        splits = {
            "one process": [],
            "--jobs 2": ["--jobs", "2"],
            "--cluster, two workers": ["--cluster", cluster.address],
        }
        whole = {name: [*hot, folder, *flags] for name, flags in splits.items()}
        if len({subprocess.check_output(command) for command in whole.values()}) != 1:
            sys.exit("the result depends on how the work is split")
        print("On the cluster, CPU seconds and memory are those of the driver alone.\n")
        print_costs(side_by_side(whole, rounds=7), peer="one process")
        print(f"The same over {RECORDINGS // 10} of them:\n")
        print_costs(side_by_side({n: [*hot, f"@{tenth}", *flags] for n, flags in splits.items()}))
