import re

import click
import pytest
from manual import pages

from steadyhand.tools.cli import main
from steadyhand.tools.reference import render_reference

parametrize_pages = pytest.mark.parametrize("page", pages.PAGES, ids=pages.get_relative_path)


def find_command(words):
    command = main
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command = command.get_command(None, words[0])
        (name, *words) = words
        assert command, f"there is no command {name}"
    return command, words


def parse_command(words):
    command, remaining_words = find_command(words)
    if not {"--help", "-h", "--version"} & set(remaining_words):
        command.make_context("steadyhand", list(remaining_words)).close()
    return command


def list_leaf_commands(group, *path):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield from (
            list_leaf_commands(command, *path, name) if isinstance(command, click.Group) else [((*path, name), command)]
        )


def extract_anchors(page):
    headings = re.findall(r"^#+ (.*)", pages.extract_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages
def test_link_targets_exist(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", pages.extract_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in extract_anchors(target), link


@parametrize_pages
def test_commands_parse(page):
    for words in pages.extract_commands(page):
        parse_command(words)
    # In a sentence, a command may lack its arguments.
    for mention in re.findall(r"`steadyhand ([a-z][^`]*)`", pages.extract_prose(page)):
        command, remaining_words = find_command(mention.split())
        known_flags = {flag for option in command.params for flag in option.opts + option.secondary_opts} | {"--help"}
        assert {word.partition("=")[0] for word in remaining_words if word.startswith("--")} <= known_flags, mention


def test_every_command_has_help_with_an_example_that_parses():
    for path, command in list_leaf_commands(main):
        examples = pages.parse_command_lines(re.sub(r"Examples?:", "", f"{command.help}\n{command.epilog}"))
        assert command.help, path
        assert command in map(parse_command, examples), path


def test_rig_reference_is_current():
    assert (pages.ROOT / "docs/rig.md").read_text(encoding="utf-8") == render_reference(), (
        "steadyhand reference > docs/rig.md"
    )
