"""The template environment that all HTML reports share, without a browser."""

import pytest

from marketrank.cli.reports.labor_html import render_html_report
from marketrank.cli.reports.page import is_report

from support.builders.labor_reports import build_simulated_report, replace_breakdowns


def test_markup_in_file_names_columns_and_values_is_escaped():
    report = replace_breakdowns(build_simulated_report(), "<column>", ['"<value>'])
    html = render_html_report(report, ["<file>"])
    for name in ("column", "value", "file"):
        assert f"<{name}>" not in html
        assert f"&lt;{name}&gt;" in html
    assert 'aria-label="MAP by &lt;column&gt;: &#34;&lt;value&gt;"' in html


@pytest.mark.parametrize("file_names", [[], ["a.csv"]])
def test_a_rendered_report_is_recognized(tmp_path, file_names):
    path = tmp_path / "report.html"
    path.write_text(render_html_report(build_simulated_report(), file_names), "utf-8")
    assert is_report(path)
