"""Drives Debian's Firefox by Marionette, with the few methods of Playwright's page that tests use.

Playwright itself needs a Firefox with its own patches.
"""

import base64
import json
import socket
import subprocess
import time

from kit.tools import need

_SECONDS = 120
_PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True}


class Firefox:
    def __init__(self, profile):
        lines = (f'user_pref("{name}", {json.dumps(v)});\n' for name, v in _PREFERENCES.items())
        (profile / "user.js").write_text("".join(lines))
        command = [need("firefox-esr"), "--headless", "--marionette", "--profile", profile]
        self._profile = profile
        self._process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def __enter__(self):
        try:
            file = self._profile / "MarionetteActivePort"
            port = _wait_for(lambda: file.exists() and file.read_text())
            with socket.create_connection(("127.0.0.1", int(port)), _SECONDS) as connection:
                self._stream = connection.makefile("rwb")
            self._receive()
            self._ask("NewSession", timeouts={"implicit": 1000 * _SECONDS})
        except BaseException:
            self._process.kill()
            raise
        return self

    def __exit__(self, *exception):
        self._stream.close()
        self._process.terminate()
        self._process.wait()

    def set_viewport_size(self, size):
        self._size = size

    def goto(self, url):
        """In a frame, since Firefox's window cannot be as narrow as a phone."""
        width, height = self._size["width"], self._size["height"]
        frame = self._profile / "frame.html"
        style = f"width:{width}px;height:{height}px;border:0"
        frame.write_text(f'<body style="margin:0"><iframe style="{style}" src="{url}"></iframe>')
        self._ask("SetWindowRect", width=width + 200, height=height + 200)
        self._ask("Navigate", url="about:blank")
        self._ask("Navigate", url=frame.as_uri())
        self._ask("SwitchToFrame", id=0)

    def wait_for_selector(self, selector):
        (element,) = self._ask("FindElement", using="css selector", value=selector).values()
        return element

    def click(self, selector):
        self._ask("ElementClick", id=self.wait_for_selector(selector))

    def fill(self, selector, text):
        field = self.wait_for_selector(selector)
        self._ask("ElementClear", id=field)
        self._ask("ElementSendKeys", id=field, text=text)

    def evaluate(self, expression):
        return self._ask("ExecuteScript", script=f"return {expression}", args=[])

    def screenshot(self, path):
        self._ask("SwitchToFrame", id=None)
        path.write_bytes(base64.b64decode(self._ask("TakeScreenshot", full=False)))
        self._ask("SwitchToFrame", id=0)

    def _ask(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result and result.get("value")

    def _receive(self):
        length = b""
        while (byte := self._stream.read(1)) != b":":
            assert byte, "Firefox has ended"
            length += byte
        return json.loads(self._stream.read(int(length)))


def _wait_for(condition):
    deadline = time.monotonic() + _SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result
