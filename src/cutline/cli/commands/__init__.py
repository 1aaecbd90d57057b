"""One module a command, holding the command of the same name."""
