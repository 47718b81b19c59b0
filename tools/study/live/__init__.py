"""Running a study with participants, against a running daemon."""
