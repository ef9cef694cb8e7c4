"""The script that `demangling` runs: names in, names out, with little memory and time for each."""

import pickle
import resource
import signal
import sys

import pycxxfilt

_SECONDS_A_NAME = 1
_ROOM_FOR_PYTHON = 96 << 20


def main(longest_result: int) -> None:
    memory = _ROOM_FOR_PYTHON + 8 * longest_result
    resource.setrlimit(resource.RLIMIT_AS, (memory, resource.getrlimit(resource.RLIMIT_AS)[1]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        name = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_A_NAME)
        try:
            result = pycxxfilt.demangle(name) or name
        except ValueError:
            result = name
        if len(result) > 16 * max(longest_result, len(name)):
            sys.exit(1)  # Such names take long, and only deaths are counted.
        sys.stdout.buffer.write(pickle.dumps(result))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))
