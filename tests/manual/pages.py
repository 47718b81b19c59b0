"""The manual's pages, and the code in them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_CODE_BLOCK_PATTERN = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def get_relative_path(path):
    return str(path.relative_to(ROOT))


def extract_code_blocks(page, *languages):
    return [
        code
        for language, code in _CODE_BLOCK_PATTERN.findall(page.read_text(encoding="utf-8"))
        if language in languages
    ]


def write_named_blocks(page, directory):
    """Save each block of `page` whose first line is a comment with a file name, as the page instructs."""
    for code in extract_code_blocks(page, "toml", "python"):
        if match := re.match(r"# (\w+\.(?:toml|py))\n", code):
            (directory / match[1]).write_text(code, encoding="utf-8")


def extract_prose(page):
    return _CODE_BLOCK_PATTERN.sub("", page.read_text(encoding="utf-8"))


def parse_command_lines(text):
    """Return the arguments of each line of `text` that runs `steadyhand`."""
    lines = re.findall(r"^[$ ]*(?:sudo |\w+=\S+ )*(?:\S*/)?steadyhand (.*)", text.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(re.split(r" [|>&]", line)[0], comments=True) for line in lines]


def extract_commands(page):
    return [
        words for block in extract_code_blocks(page, "console", "sh", "bash") for words in parse_command_lines(block)
    ]
