"""The browsers in which the report is tested. Neither can look up a host."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
_ENTER = "\ue007"
PATIENCE = 90  # Seconds, for a machine that is busy with other tests.


def program(name):
    path = shutil.which(name)
    if path is None and os.environ.get("CI") == "true":
        pytest.fail(f"needs {name} on the PATH")
    if path is None:
        pytest.skip(f"needs {name} on the PATH")
    return path


def once_true(probe):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := probe()):
        assert time.monotonic() < deadline, "Firefox did not get there in time."
        time.sleep(0.05)
    return outcome


class Firefox:
    """Driven by Marionette, its own protocol, since Playwright needs a patched build.

    A message is its length, a colon, and then JSON.
    """

    def __init__(self, stream):
        self.stream = stream
        self._receive()
        self.call("NewSession")
        self.call("SetTimeouts", implicit=PATIENCE * 1000)

    def _receive(self):
        size = b"".join(iter(lambda: self.stream.read(1).strip(b":"), b""))
        return json.loads(self.stream.read(int(size)))

    def call(self, command, **arguments):
        message = json.dumps([0, 1, f"WebDriver:{command}", arguments]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result and result.get("value")

    def evaluate(self, expression):
        return self.call("ExecuteScript", script=f"return {expression}", args=[])

    def find(self, selector):
        """Waits for the element, and gives its id."""
        return next(iter(self.call("FindElement", using="css selector", value=selector).values()))

    def click(self, selector):
        self.call("ElementClick", id=self.find(selector))

    def enter(self, selector, text):
        """Types over what the field holds, and presses Enter."""
        self.click(selector)
        self.evaluate("document.activeElement.select()")
        self.call("ElementSendKeys", id=self.find(selector), text=text + _ENTER)


@contextmanager
def firefox(folder):
    """With its profile and its downloads in this folder."""
    settings = {
        "marionette.port": 0,
        "network.dns.disabled": True,
        "network.proxy.type": 0,
        "browser.download.folderList": 2,
        "browser.download.dir": str(folder),
        "browser.download.alwaysOpenPanel": False,
    }
    profile = folder / "profile"
    profile.mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in settings.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program("firefox-esr"), "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, env={**os.environ, "HOME": str(folder)}) as process:
        try:
            port = once_true(
                lambda: "".join(path.read_text() for path in profile.glob("MarionetteActivePort"))
            )
            with (
                socket.create_connection(("127.0.0.1", int(port)), 2 * PATIENCE) as link,
                link.makefile("rwb") as stream,
            ):
                yield Firefox(stream)
        finally:
            process.terminate()
