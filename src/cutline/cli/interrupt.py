"""Ctrl-C ends the command at once, whatever it is waiting for."""

import os
import signal
import socket
import threading
from contextlib import suppress
from typing import NoReturn

import psutil

from cutline.cli.terminal import clear_progress
from cutline.saving import remove_drafts

INTERRUPTED = 130


def watch_for_ctrl_c() -> None:
    """Python raises KeyboardInterrupt only once Polars or numpy returns. So a thread listens as well."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())

    def watch() -> None:
        while reader.recv(1)[0] != signal.SIGINT:
            pass
        stop_now(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()
    # The process that frees the locks of local workers would warn that it had to.
    filters = [os.environ.get("PYTHONWARNINGS"), "ignore:resource_tracker"]
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, filters))


def stop_now(code: int) -> NoReturn:
    """Leave no worker or unfinished file. A normal exit would wait for threads, and flush the output."""
    try:
        remove_drafts()
        clear_progress()
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                child.terminate()
    finally:
        os._exit(code)
