"""The log's format follows where it is written."""

import logging
import os
import re
import sys

import pytest

from steadyhand.daemon.system import logs


@pytest.mark.parametrize(("inode_offset", "expected"), [(0, r"<6>ready\n"), (1, r"\d\d:\d\d:\d\d ready\n")])
def test_journal_format_is_used_only_on_the_journals_own_stream(tmp_path, monkeypatch, inode_offset, expected):
    logger = logging.getLogger("steadyhand")
    for name in ("handlers", "propagate", "level"):  # restored afterwards
        monkeypatch.setattr(logger, name, getattr(logger, name))
    with (tmp_path / "log").open("w") as stream:
        status = os.fstat(stream.fileno())
        monkeypatch.setenv("JOURNAL_STREAM", f"{status.st_dev}:{status.st_ino + inode_offset}")
        monkeypatch.setattr(sys, "stderr", stream)
        logs.start_logging()
        logger.info("ready")
        logs.stop_logging()
    assert re.fullmatch(expected, (tmp_path / "log").read_text())
