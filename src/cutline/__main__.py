"""The console script, and `python -m cutline`."""

import signal
import sys


def main() -> None:
    """Loading takes a moment, in which Ctrl-C should end the program as quietly as it does later."""
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        from cutline.cli.main import run_and_exit
    except ImportError as error:  # Python's own exit code, 1, would pass for a failed check.
        print(f"error: Cutline is not fully installed: {error}.", file=sys.stderr)
        sys.exit(70)

    signal.signal(signal.SIGINT, handler)
    run_and_exit()


if __name__ == "__main__":
    main()
