"""`evaluate`: runs a domain's backtest, prints its report, and writes the HTML report and the predictions."""

import codecs
import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

from ...streams.config.settings import Settings
from ...streams.domains import create_registry
from ..console import create_progress_bars, escape_control_characters, print_json
from ..errors import CommandError
from ..inputs.input_reader import InputReader
from ..outputs.record_writers import escape_formulas
from ..outputs.transaction import OutputTransaction
from ..reports.page import is_report
from .backtests import BACKTEST_LOADERS

_PREDICTION_HEADERS = (
    b"market,job_id,worker_id,rating,hire_score\n",
    b"category,advertiser_id,line_item_id,user_id,ts,source,verdict,rule,rate,converted\n",
    b"placement,ts,user_id,item_id,clicked,propensity,candidates,"
    b"bayes_ctr,bayes_propensity,literal_ctr,literal_propensity,logit_ctr,logit_propensity\n",
    b"catalog,ts,user_id,item_id,rating,predicted,predicted_frozen,recommended\n",
)
"""Every header that a release has written to `--predictions`. When a header changes, add the new one."""


def run_evaluate(
    domain_name: str,
    files: Sequence[Path],
    topic: str | None,
    settings: Settings,
    source_name: str | None = None,
    *,
    json: bool,
    html: Path | None,
    predictions: Path | None,
    **domain_options: object,
) -> int:
    """Backtest the domain on `files`, and return the exit code.

    The keyword arguments are the command's options. `domain_options` are `by` for labor, and `holdout` for ratings.
    """
    has_breakdowns = bool(domain_options.get("by"))
    registry = create_registry(settings)
    reader = InputReader(files, topic, settings, registry, source_name=source_name, keep_extra_columns=has_breakdowns)
    with OutputTransaction(reader.files) as transaction:
        html_file = html and transaction.stage_file("--html", html, is_report)
        predictions_file = predictions and transaction.stage_file("--predictions", predictions, _is_predictions_file)
        backtest = BACKTEST_LOADERS[domain_name](reader, settings, **domain_options)
        with create_progress_bars() as progress:
            progress.add_task("Backtesting", total=None)
            if predictions_file:
                _write_predictions(predictions_file, backtest.prediction_columns, backtest.iter_predictions())
            try:
                report = backtest.compute_report()
            except ValueError as error:
                raise CommandError(escape_control_characters(str(error))) from None
        if html_file:
            html_file.write(backtest.render_html_report(report, [path.name for path in reader.files]).encode())
    if json:
        print_json(report)
    else:
        backtest.print_report(report)
    reader.print_rejection_summary()
    return reader.counts.exit_code


def _write_predictions(file: BinaryIO, column_names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(file), lineterminator="\n")
    writer.writerow(column_names)
    writer.writerows(map(escape_formulas, rows))


def _is_predictions_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(max(map(len, _PREDICTION_HEADERS))).startswith(_PREDICTION_HEADERS)
