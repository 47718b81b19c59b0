"""The driver contract suite. Every module but `command` needs pytest."""
