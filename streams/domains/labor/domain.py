"""The declaration of the labor domain, with its retraining of skill weights and its gauges."""

from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from ....models.columnar.frame import Frame
from ....models.labor.job_history import build_job_history
from ....models.labor.market import Market
from ....models.labor.output_records import SkillWeight
from ....models.labor.settings import LaborSettings
from ....models.labor.simulator import simulate_events
from ....models.labor.skill_weights import MAX_TRAINING_JOBS, fit_skill_weights
from ....models.schema.event_window import EventWindow
from ....models.stats.rounding import round_statistic
from ....state.store import Records
from ...config.settings import Settings
from ...engine.domain import Domain, DomainGauge, RetrainingSpec, combine_as_ratio
from ...engine.output_emitter import encode_key
from .events import APPLICATIONS, REVIEWS
from .outputs import EMPLOYER_SCORES, JOB_SCORES, SKILL_WEIGHTS, WORKER_SCORES
from .processor import LaborProcessor


def _train_skill_weights(
    scope: str, scan_topic: Callable[[str], Iterator[Frame]], _window: EventWindow, settings: Settings
) -> Records:
    """Return the `skill-weights` records of the market `scope`, fitted to its stored applications."""
    market = Market(settings.get_section(LaborSettings))
    for frame in scan_topic(APPLICATIONS.topic):
        market.add_events(frame)
    skill_names = market.skill_lists.skill_names
    if not len(skill_names):
        return {}
    history = build_job_history(market.take_snapshot(), market.settings, MAX_TRAINING_JOBS, include_hire_scores=False)
    weights = fit_skill_weights(history, skill_names)
    codes = (~np.isnan(weights)).nonzero()[0]
    records: Records = {}
    for skill, weight in zip(skill_names.strings[codes].tolist(), weights[codes].tolist(), strict=True):
        record = SkillWeight(scope, skill, round_statistic(weight) + 0.0)  # Adding 0.0 turns -0.0 into 0.0.
        records[encode_key((scope, skill))] = msgspec.json.encode(record)
    return records


LABOR = Domain[LaborProcessor](
    name="labor",
    event_kinds=(APPLICATIONS, REVIEWS),
    outputs=(WORKER_SCORES, JOB_SCORES, EMPLOYER_SCORES, SKILL_WEIGHTS),
    create_processor=LaborProcessor,
    simulate_events=simulate_events,
    retraining=RetrainingSpec(SKILL_WEIGHTS, _train_skill_weights),
    gauges=(
        DomainGauge(
            "ranking_accuracy_ratio",
            "How often the hire model had put a recent hire above another applicant",
            lambda processor: processor.market.hire_model.running_accuracy,
            combine_as_ratio,
        ),
        DomainGauge(
            "applicants_left_out",
            "Applicants who play no game because their job is over the limit",
            lambda processor: int(processor.market.scores.jobs["left_out"].sum()),
            sum,
        ),
    ),
)
