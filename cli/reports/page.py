"""Renders a report as one HTML file that runs no script and loads no resource.

The markup is in `templates/`. Jinja2 escapes every value, so a report may contain any text.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from jinja2.ext import Extension
from jinja2.lexer import TOKEN_DATA, Token, TokenStream

from ..console import escape_control_characters
from .formatting import format_count, format_interval, format_number, has_interval
from .plots import MARKER_PATHS

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_LINE_BREAK_AND_INDENT = re.compile(r"\n *")
_HEADER_SEARCH_BYTES = 1 << 16  # The style sheets precede the header.
_REPORT_START = re.compile(
    rb'<!doctype html>\n.*?\n<body><main>\n<header><h1>[^<]*</h1><p class="note">marketrank( \xc2\xb7 |</p>)', re.DOTALL
)


class _StripLineBreaks(Extension):
    """Removes line breaks and indentation from the markup of `.jinja` templates.

    Templates can then be indented freely, although whitespace between inline elements would be visible.
    """

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        is_enabled = (stream.name or "").endswith(".jinja")
        for token in stream:
            if is_enabled and token.type == TOKEN_DATA:
                yield token._replace(value=_LINE_BREAK_AND_INDENT.sub("", token.value))
            else:
                yield token


def render_page(template_name: str, title: str, file_names: Iterable[str], **variables: object) -> str:
    """Render `template_name`, which extends page.html, with `variables`. The header lists `file_names`."""
    subtitle = " · ".join(["marketrank", *map(escape_control_characters, file_names)])
    template = _create_environment().get_template(template_name)
    return template.render(variables, page_title=title, page_subtitle=subtitle)


def is_report(path: Path) -> bool:
    """Return whether `render_page` produced the file at `path`, in this release or an earlier one."""
    with path.open("rb") as file:
        return bool(_REPORT_START.match(file.read(_HEADER_SEARCH_BYTES)))


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        extensions=[_StripLineBreaks],
    )
    for function in (escape_control_characters, format_count, format_interval, format_number):
        environment.filters[function.__name__] = function
    environment.tests.update(has_interval=has_interval)
    environment.globals.update(MARKER_PATHS=MARKER_PATHS)
    return environment
