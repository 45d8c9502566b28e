"""What the docs, the help and the messages tell a user to type exists, and the guides run."""

import ast
import re
import shlex
import shutil
from functools import cache
from itertools import pairwise
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt
from PIL import Image

from tests.support.detectors import four_ops
from tests.support.families import detr
from tests.support.graphs import ROOT, save
from tests.support.tiles import SIDE, tile_data, tile_model
from trtsurgeon.cli import main

PAGES = [ROOT / "README.md", ROOT / "samples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = [ROOT / "README.md", ROOT / "docs/python.md", *sorted(ROOT.glob("docs/guides/*.md"))]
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


@cache
def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page):
    """The language and the text of each code block."""
    return [(token.info, token.content) for token in parsed(page) if token.type == "fence"]


def test_every_command_line_in_the_docs_and_the_help_parses():
    texts = [
        *(text for page in PAGES for _, text in blocks(page)),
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


def anchors(page):
    """Of its headings, as GitHub makes them."""
    pairs = pairwise(parsed(page))
    titles = (title.content.lower() for token, title in pairs if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, token.attrs["href"])
        for page in sorted({*PAGES, *ROOT.glob("*.md")})
        for block in parsed(page)
        for token in block.children or ()
        if token.type == "link_open" and "://" not in token.attrs["href"]
    ]
    assert len(links) > 100

    def leads_somewhere(page, link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


@pytest.fixture
def stand_ins():
    """Small models and images, under the names that the pages use."""
    tile_data(".", count=8)
    shutil.copytree("images/val", "photos")
    Image.open("photos/000.png").save("photo.jpg")
    tile_model("yolov8n.onnx")
    save(detr(), "detr.onnx")
    save(detr(refines=True), "deimv2.onnx")


def run_page(code_blocks):
    """Runs each trtsurgeon command that is not marked as needing a GPU, and each Python example.

    `Engine` and `predict` get the rewritten model in place of its engine, and so run on the CPU.

    A `text` block is the output of the command before it. The stand-ins are other models than the
    page's, so only its last line must match, and not in its numbers. Any other command must succeed.
    """

    def ending(output):
        return re.sub(r"\d[\d.]*", "0", output.splitlines()[-1])

    for (language, text), (following, shown) in pairwise([*code_blocks, ("", "")]):
        text = re.sub(r'((?:Engine\("|predict\("|predict )\w+)\.engine', r"\1.surgeon.onnx", text)
        if language == "python" and "import trtsurgeon" in text:
            exec(text, {})
        lines = typed(re.sub(r".*# needs a GPU", "", text)) if language == "sh" else []
        for words in lines:
            result = CliRunner().invoke(main, words, catch_exceptions=False)
            if words is lines[-1] and following == "text":
                assert ending(result.output) == ending(shown), result.output
            else:
                assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_runs_as_far_as_it_needs_no_gpu(page, stand_ins):
    if page.stem == "rcnn":
        shutil.copy(ROOT / "tests/exports/tv_maskrcnn_op17.onnx", "model.onnx")
    elif page.stem == "compare_fails":
        four_ops(stem_gain=7e4)
    run_page(blocks(page))
    assert list(Path().glob("*.engine"))


@pytest.mark.parametrize("server", ["triton", "deepstream"])
def test_the_recipe_for_a_server_builds_its_engine_from_a_fixed_export(server, stand_ins):
    texts = (text for _, text in blocks(ROOT / "docs/deployment.md"))
    recipe = next(text for text in texts if f"export {server}" in text)
    run_page(
        [("sh", recipe.partition("trtsurgeon export")[0].replace("640x640", f"{SIDE}x{SIDE}"))]
    )
    assert Path("yolov8n.engine").exists()
