"""Reading recordings ahead of the jobs that need them."""

from collections.abc import Iterable

from postlink.core.parallel import Workers
from postlink.core.user_input import Paths
from postlink.program.binary import Binary, image_of, one_or_more
from postlink.recordings.reading import Recordings


def read_recordings(
    binaries: Binary | Iterable[Binary],
    recordings: Paths,
    *,
    pid: int | None = None,
    workers: Workers | None = None,
    call_stacks: bool = False,
) -> Recordings:
    """Read files, directories and `@lists` once, for one binary or several.

    Pass the result as the `recordings` of any other function, with one of these binaries. A
    context-sensitive profile and `hotspots` need the `call_stacks` to be kept.
    """
    files = [image_of(binary).file for binary in one_or_more(binaries)]
    return Recordings(files, recordings, workers, pid, "any" if call_stacks else False)
