"""`audit`: compares what groups of people get. The groups come from a separate file, and are never stored."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...models.schema.record_coercion import BadRecordError
from ...models.stats.groups import Groups
from ...streams.config.settings import Settings
from ...streams.domains import create_registry
from ..console import create_progress_bars, escape_control_characters, print_json, print_notice
from ..errors import CommandError
from ..inputs.group_file import read_group_file
from ..inputs.input_reader import InputReader
from ..inputs.stored_scopes import StoredState, open_stored_state


class _DomainAudit[Report](NamedTuple):
    """How one domain is audited. Its models are imported only by the function that creates this."""

    subject: str
    audit_files: Callable[[InputReader, Groups], Report]
    audit_state: Callable[[StoredState, Groups], Report]
    print_report: Callable[[Report], None]


def run_audit(
    domain_name: str,
    files: Sequence[Path],
    topic: str | None,
    settings: Settings,
    source_name: str | None = None,
    *,
    groups_path: Path,
    state_directory: Path | None = None,
    json: bool = False,
) -> int:
    """Audit what is computed from `files` or published in `state_directory`, and return the exit code."""
    if bool(files) == bool(state_directory):
        raise CommandError("give either event files or --state")
    registry = create_registry(settings)
    if domain_name not in registry.by_name:
        raise CommandError(f"the setting domains leaves out {domain_name}: list it")
    audit = _AUDIT_FACTORIES[domain_name](settings)
    groups = read_group_file(groups_path, audit.subject)
    reader = InputReader(files, topic, settings, registry, source_name=source_name)
    try:
        if state_directory:
            with open_stored_state(state_directory, settings, registry) as state, create_progress_bars() as progress:
                progress.add_task("Auditing", total=None)
                report = audit.audit_state(state, groups)
        else:
            report = audit.audit_files(reader, groups)
    except BadRecordError as error:  # An id or a value is too long.
        raise CommandError(escape_control_characters(f"{groups_path}: {error}")) from None
    reader.print_rejection_summary()
    if json:
        print_json(report)
    else:
        audit.print_report(report)
    return reader.counts.exit_code


def _create_labor_audit(settings: Settings) -> _DomainAudit:
    from ...models.labor.audit import build_report
    from ...streams.domains.labor.outputs import WORKER_SCORES
    from ..inputs.labor_files import read_labor
    from ..reports.audits.labor_terminal import print_report

    return _DomainAudit(
        "worker",
        lambda reader, groups: build_report(read_labor(reader, (), settings).workers(), groups),
        lambda state, groups: build_report(state.list_records(WORKER_SCORES), groups),
        print_report,
    )


def _create_ads_audit(settings: Settings) -> _DomainAudit:
    from ...models.ads.audit import AdsAudit, AuditedCategory, audit_segments
    from ...models.ads.settings import AdsSettings
    from ...streams.domains.ads.events import AD_EVENTS
    from ...streams.domains.ads.outputs import SEGMENTS
    from ..reports.audits.audience_terminal import print_ads_report
    from .backtests import read_ads

    def audit_state(state: StoredState, groups: Groups) -> AdsAudit:
        section = settings.get_section(AdsSettings)
        categories = (
            AuditedCategory.from_published(
                list(scope.scan_records(SEGMENTS)), scope.name, scope.scan_events, scope.window, section
            )
            for scope in state.iter_scopes(AD_EVENTS)
        )
        return audit_segments(categories, groups)

    return _DomainAudit(
        "user",
        lambda reader, groups: _audit_model("ads", read_ads(reader, settings), groups),
        audit_state,
        print_ads_report,
    )


def _create_serving_audit(settings: Settings) -> _DomainAudit:
    from ...models.serving.audit.item_audit import ServingAudit, audit_items, load_display_log
    from ...streams.domains.serving.events import DISPLAYS
    from ..reports.audits.audience_terminal import print_serving_report
    from .backtests import read_serving

    def audit_state(state: StoredState, groups: Groups) -> ServingAudit:
        scopes = state.iter_scopes(DISPLAYS)
        return audit_items(((scope.name, load_display_log(scope.scan_events())) for scope in scopes), groups)

    return _DomainAudit(
        "user",
        lambda reader, groups: _audit_model("serving", read_serving(reader, settings), groups),
        audit_state,
        print_serving_report,
    )


def _audit_model(domain_name: str, model: Any, groups: Groups) -> Any:
    """Return the audit of a library `model` that has windows, and report the events outside them."""
    if outside_count := sum(model.outside_window.values()):
        print_notice(
            f"Events older than the window are not audited: {outside_count:,}. "
            f"To include them, raise {domain_name}.window_days."
        )
    with create_progress_bars() as progress:
        progress.add_task("Auditing", total=None)
        return model.audit(groups)


_AUDIT_FACTORIES: dict[str, Callable[[Settings], _DomainAudit]] = {
    "labor": _create_labor_audit,
    "ads": _create_ads_audit,
    "serving": _create_serving_audit,
}
