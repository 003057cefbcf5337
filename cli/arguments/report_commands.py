"""The commands that backtest and audit the models."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .options import ConfigOption, FilesArgument, JsonOption, KindOption, SetOption, SourceOption

HtmlOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report with plots.")]
AuditFilesArgument = Annotated[list[Path] | None, typer.Argument(metavar="[FILE...]", help="Events, as for evaluate.")]
AuditStateOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Audit this state instead.")]
UserGroupsOption = Annotated[Path, typer.Option(metavar="FILE", help="CSV: user_id, and a column for each attribute.")]

commands = typer.Typer()
evaluate_commands = typer.Typer(help="Backtest the models against baselines.", no_args_is_help=True)
audit_commands = typer.Typer(
    help="Compare scores, audiences and displays between groups of people.", no_args_is_help=True
)
commands.add_typer(evaluate_commands, name="evaluate")
commands.add_typer(audit_commands, name="audit")


@evaluate_commands.command("labor")
def evaluate_labor(
    files: FilesArgument,
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Break down by a column. Repeatable.")] = None,
    json: JsonOption = False,
    html: HtmlOption = None,
    predictions: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each job's scores as CSV.")] = None,
    kind: KindOption = None,
    source: SourceOption = None,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Score each job before learning from it, by every method. Files hold applications, reviews or erasures."""
    _run_backtest(
        "labor", files, kind, source, config, set_, json=json, html=html, predictions=predictions, by=by or []
    )


@evaluate_commands.command("ads")
def evaluate_ads(
    files: FilesArgument,
    json: JsonOption = False,
    html: HtmlOption = None,
    predictions: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each tested pair as CSV.")] = None,
    kind: KindOption = None,
    source: SourceOption = None,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Learn segment rules from the past, and test them on what came later. Files hold ad events or erasures."""
    _run_backtest("ads", files, kind, source, config, set_, json=json, html=html, predictions=predictions)


@evaluate_commands.command("serving")
def evaluate_serving(
    files: FilesArgument,
    json: JsonOption = False,
    html: HtmlOption = None,
    predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each display's scores as CSV.")
    ] = None,
    kind: KindOption = None,
    source: SourceOption = None,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Replay a log, and estimate the click rate of each serving scheme. Files hold displays or erasures."""
    _run_backtest("serving", files, kind, source, config, set_, json=json, html=html, predictions=predictions)


@evaluate_commands.command("ratings")
def evaluate_ratings(
    files: FilesArgument,
    holdout: Annotated[float, typer.Option(metavar="SHARE", help="The newest share of the ratings to test.")] = 0.2,
    json: JsonOption = False,
    html: HtmlOption = None,
    predictions: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each tested rating as CSV.")] = None,
    kind: KindOption = None,
    source: SourceOption = None,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Learn from the older ratings, and predict the newest. Files hold ratings or erasures."""
    _run_backtest(
        "ratings", files, kind, source, config, set_, json=json, html=html, predictions=predictions, holdout=holdout
    )


@audit_commands.command("labor")
def audit_labor(
    groups: Annotated[Path, typer.Option(metavar="FILE", help="CSV: worker_id, and a column for each attribute.")],
    files: AuditFilesArgument = None,
    state: AuditStateOption = None,
    json: JsonOption = False,
    kind: KindOption = None,
    source: SourceOption = None,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Each group's share of workers above the median score. The groups are never stored."""
    _run_audit("labor", files, kind, source, config, set_, state_directory=state, groups_path=groups, json=json)


@audit_commands.command("ads")
def audit_ads(
    groups: UserGroupsOption,
    files: AuditFilesArgument = None,
    state: AuditStateOption = None,
    json: JsonOption = False,
    kind: KindOption = None,
    source: SourceOption = None,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Each group's share of every segment to target or avoid. The groups are never stored."""
    _run_audit("ads", files, kind, source, config, set_, state_directory=state, groups_path=groups, json=json)


@audit_commands.command("serving")
def audit_serving(
    groups: UserGroupsOption,
    files: AuditFilesArgument = None,
    state: AuditStateOption = None,
    json: JsonOption = False,
    kind: KindOption = None,
    source: SourceOption = None,
    config: ConfigOption = None,
    set_: SetOption = None,
) -> None:
    """Each group's share of every item that was shown. The groups are never stored."""
    _run_audit("serving", files, kind, source, config, set_, state_directory=state, groups_path=groups, json=json)


def _run_audit(
    domain_name: str,
    files: AuditFilesArgument,
    kind: KindOption,
    source: SourceOption,
    config: ConfigOption,
    set_: SetOption,
    **options: Any,
) -> None:
    from ..commands.audit import run_audit
    from ..session import open_session

    with open_session(config, set_) as settings:
        raise typer.Exit(run_audit(domain_name, files or [], kind, settings, source, **options))


def _run_backtest(
    domain_name: str,
    files: FilesArgument,
    kind: KindOption,
    source: SourceOption,
    config: ConfigOption,
    set_: SetOption,
    **options: Any,
) -> None:
    from ..commands.evaluate import run_evaluate
    from ..session import open_session

    with open_session(config, set_) as settings:
        raise typer.Exit(run_evaluate(domain_name, files, kind, settings, source, **options))
