"""The command line: options, output and thin commands."""
