"""Argument parsing and printing for ``clip4cap``, one module a command."""
