"""What the docs, the help and the messages tell a user to type exists, and the recipes run."""

import ast
import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from tests.support.graphs import ROOT
from tests.support.tiles import tile_data, tile_model
from trtsurgeon.cli import main

PAGES = [ROOT / "README.md", ROOT / "samples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SOURCES = sorted(ROOT.glob("trtsurgeon/**/*.py"))
OTHER_TOOLS = {"--system-site-packages", "--model-repository", "--backend-config", "--loadEngine", "--staticPlugins", "--load-outputs", "--save-outputs"}  # fmt: skip


def commands(group=main):
    yield group
    for command in getattr(group, "commands", {}).values():
        yield from commands(command)


def typed(text):
    """The words of each whole command line."""
    lines = re.findall(r"^ *trtsurgeon (\w+(?: .*)?)$", text.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def blocks(page):
    return re.findall(r"^```\w*\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_every_command_line_in_the_docs_and_the_help_parses():
    texts = [
        *(block for page in PAGES for block in blocks(page)),
        *(c.help or "" for c in commands()),
    ]
    lines = [words for text in texts for words in typed(text)]
    assert len(lines) > 50
    for words in lines:
        command, rest = main, list(words)
        while isinstance(command, click.Group):
            command = command.commands[rest.pop(0)]
        command.make_context(" ".join(words), rest)


def test_every_flag_in_a_message_exists():
    known = {name for c in commands() for p in c.params for name in (*p.opts, *p.secondary_opts)}
    for source in SOURCES:
        nodes = ast.walk(ast.parse(source.read_text()))
        texts = (n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
        flags = {flag for text in texts for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*\w", text)}
        assert flags <= known | OTHER_TOOLS | {"--help"}, source


def test_nothing_installs_the_package_from_an_index():
    for file in (*PAGES, *SOURCES):
        assert not re.search(r"pip install [\"']?trtsurgeon", file.read_text()), file


@pytest.mark.parametrize(("page", "batch"), [("accuracy", 1), ("deployment", "N")])
def test_a_pages_recipe_runs_as_far_as_it_needs_no_gpu(page, batch):
    tile_data(".", count=8)
    shutil.copytree("images/val", "photos")
    for name in ("model.onnx", "yolo.onnx"):
        tile_model(name, batch=batch)
    *steps, last = next(filter(None, map(typed, blocks(ROOT / f"docs/{page}.md"))))
    for words in steps:
        result = CliRunner().invoke(main, words)
        assert result.exit_code == 0, result.output
    assert all(Path(word).exists() for word in last if "." in word)
