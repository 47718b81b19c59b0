"""The tutorial "Your own robot", from an empty directory to the figures that it states."""

import csv
import re
import shutil
import subprocess
import sys

import pytest
from manual import pages

PAGE = pages.ROOT / "docs/your-own-robot.md"


@pytest.mark.slow
@pytest.mark.processes
def test_tutorial_commands_succeed_and_reproduce_its_table(tmp_path):
    shutil.copy(pages.ROOT / "examples/simulated_driver.py", tmp_path)
    pages.write_named_blocks(PAGE, tmp_path)
    for words in pages.extract_commands(PAGE):
        subprocess.run([sys.executable, "-m", "steadyhand", *words], cwd=tmp_path, check=True, timeout=600)

    rows = re.findall(r"^\| \d+ Hz \| (\S+) \| (\S+) \|", pages.extract_prose(PAGE), re.MULTILINE)
    with (tmp_path / "results/summary.csv").open() as file:
        means_mrad = [float(row["mean"]) for row in csv.DictReader(file)]
    assert means_mrad == pytest.approx([float(cell) for row in rows for cell in row], abs=0.01)
