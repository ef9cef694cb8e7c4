"""Running postlink as its users do, and running the tools that judge it."""

import base64
import gzip
import json
import os
import platform
import re
import shutil
import subprocess
import sys

import pytest

from kit import POSTLINK

#: For `optimize --measure`, in tests that are not about speed. Every second run is slow, and the
#: builds swap places each round, so each wins half. With `true`, a hair's bias can lose them all.
EVEN_RACE = "if rm ../turn 2>/dev/null; then sleep 0.03; else touch ../turn; fi"
NEEDS_RECORDER = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="record needs x86-64 Linux"
)


def lacking(what):
    """Skip for want of an outside tool or file. In CI, where all are installed, fail instead."""
    if os.environ.get("POSTLINK_REQUIRE_TOOLS"):
        pytest.fail(f"{what} is not installed, and POSTLINK_REQUIRE_TOOLS is set")
    pytest.skip(f"needs {what}")


def need(tool):
    return shutil.which(tool) or lacking(tool)


def _run(command, status, text, **options):
    decoding = {"encoding": "utf-8", "errors": "surrogateescape"} if text else {}
    options = {"timeout": 900, **decoding, **options}
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run([str(word) for word in command], capture_output=True, **options)
    assert status is None or result.returncode == status, f"{command}: {result.stderr}"
    return result


def run(tool, *arguments, status=0, text=True, **options):
    """Run an outside tool, and check its exit status unless `status` is None."""
    return _run([need(str(tool)), *arguments], status, text, **options)


def cli(*arguments, status=0, text=True, **options):
    """Run the postlink command, and check its exit status unless `status` is None."""
    result = _run([*POSTLINK, *arguments], status, text, **options)
    assert "Traceback" not in str(result.stderr), result.stderr
    return result


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, **options).stdout)


def cli_error(*arguments, status=2, **options):
    """Run a command that must fail with one line and no output, and return that line."""
    result = cli(*arguments, status=status, **options)
    assert result.stdout == ""
    assert result.stderr.startswith("postlink: error: ")
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def unpacked(report):
    """The JSON that a report's page holds."""
    return gzip.decompress(base64.b64decode(re.search('base64">(.*?)<', report.read_text())[1]))
