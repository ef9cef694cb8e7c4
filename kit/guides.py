"""Follows a page of the manual as a reader would, and checks the output that it shows."""

import os
import re
import shlex
import sys

from kit import POSTLINK, PROJECT
from kit.tools import run

#: Blocks of these kinds are run. A `text` block is for what cannot be, such as a remote address.
RUNNABLE = ("sh", "console", "python")
_MARK = "@@@@ shown\n"
#: On a busy machine the recorder gets fewer turns.
OF_A_BUSY_MACHINE = re.compile(r"^postlink: warning: .*: too few interrupts, .*\n", re.M)


def read(page):
    return (PROJECT / page).read_text()


def blocks(text, *languages):
    """The language and the code of each fenced block."""
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", text, re.M | re.S)


def exactly(output):
    return output.strip()


def but_for_figures(output):
    """For output that follows a new recording, or the release of a compiler."""
    return re.sub(r" +", " ", re.sub(r" *[-+]?(0x[0-9a-f]+|\d[\d,.]*)", " N", output)).strip()


def follow(text, folder, compare=exactly, aliases=None):
    """Run every example in one shell, in order, and return the result of that shell.

    A `sh` or `python` block must succeed. A command in a `console` block must print what is shown,
    where a line of three dots stands for any lines.
    """
    script, shown = [], []
    for language, code in blocks(text, *RUNNABLE):
        if language == "sh":
            script.append(code)
        elif language == "python":
            program = folder / f"example_{len(script)}.py"
            program.write_text(f"import postlink\n{code}")
            script.append(shlex.join([sys.executable, str(program)]))
        else:
            for command, output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.M):
                mark = f"printf {shlex.quote(_MARK)}"
                # A check that fails is worth showing. Bad usage is not.
                script.append(f"{mark}; {{ {command}; }} 2>&1 || [ $? = 1 ]; {mark}")
                shown.append(output)
    assert script
    commands = _commands(folder / ".bin", {"postlink": shlex.join(POSTLINK), **(aliases or {})})
    environment = {**os.environ, "PATH": f"{commands}:{os.environ['PATH']}"}
    result = run("bash", "-ec", "\n".join(script), cwd=folder, env=environment)
    printed = OF_A_BUSY_MACHINE.sub("", result.stdout).split(_MARK)[1::2]
    for expected, actual in zip(shown, printed, strict=True):
        parts = [re.escape(compare(part)) for part in re.split(r"^\.\.\.\n", expected, flags=re.M)]
        assert re.fullmatch(".*".join(parts), compare(actual), re.S), f"{expected}\n---\n{actual}"
    return result


def _commands(folder, aliases):
    folder.mkdir()
    for name, command in aliases.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    return folder
