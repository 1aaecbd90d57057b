"""The console script, and `python -m cutline`."""

import signal


def main() -> None:
    """Loading takes a moment, in which Ctrl-C should end the program as quietly as it does later."""
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    from cutline.cli.main import run_and_exit

    signal.signal(signal.SIGINT, handler)
    run_and_exit()


if __name__ == "__main__":
    main()
