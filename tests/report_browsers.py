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


STATE = """() => ({
    model: document.querySelector("#model option:checked")?.text,
    segment: document.querySelector(":is(#class, #segment) option:checked")?.text,
    cut: document.querySelector("#cut")?.value,
    goal: document.querySelector("#goal")?.textContent,
    texts: [...document.querySelectorAll("[data-column]")].map((at) => [at.dataset.column, at.textContent]),
})"""


@pytest.fixture(scope="module")
def window():
    """One for all the tests, since Chromium takes longer to open a window than to draw a report."""
    from playwright.sync_api import sync_playwright

    path = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        yield browser.new_page(offline=True, has_touch=True, permissions=["clipboard-read"])


@pytest.fixture
def visit(window, tmp_path):
    """Opens a page, which must then log no error and ask for nothing but itself."""
    complaints = []
    requests = []
    listeners = {
        "console": lambda message: message.type == "error" and complaints.append(message.text),
        "pageerror": lambda error: complaints.append(str(error)),
        "request": lambda request: requests.append(request.url),
    }

    @contextmanager
    def opened(html, width=1200, theme="light"):
        path = tmp_path / "page.html"
        path.write_text(html, encoding="utf-8")
        window.set_viewport_size({"width": width, "height": 700})
        window.emulate_media(media="screen", color_scheme=theme)
        window.goto(path.as_uri())
        window.frames[-1].wait_for_selector("body[data-drawn]")
        yield window
        window.evaluate("localStorage.clear()")
        assert complaints == []
        assert {url.split("#")[0] for url in requests if not url.startswith("blob:")} == {path.as_uri()}

    for event, listener in listeners.items():
        window.on(event, listener)
    yield opened
    for event, listener in listeners.items():
        window.remove_listener(event, listener)
    window.goto("about:blank")


def numbers(state):
    return {name: None if text == "–" else float(text.replace(",", "")) for name, text in state["texts"]}


def shown(page):
    return numbers(page.evaluate(STATE))


def enter(page, selector, text):
    page.fill(selector, text)
    page.press(selector, "Enter")


def copied(page, button):
    page.click(button)
    return page.evaluate("navigator.clipboard.readText()")
