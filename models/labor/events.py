"""The fields of application and review events. Topics, files and the library share these declarations."""

from ..schema.fields import AmountField, ChoiceField, FieldType, IdField, IdListField, TimestampField
from .action_resolution import ACTIONS

DEFAULT_MARKET = "default"
MAX_STARS = 5

APPLICATION_FIELDS: dict[str, FieldType] = {
    "ts": TimestampField(),
    "job_id": IdField(),
    "worker_id": IdField(),
    "action": ChoiceField(ACTIONS),
    "employer_id": IdField(default=""),
    "skills": IdListField(max_count=200),
    "worker_skills": IdListField(max_count=1000),
    "market": IdField(default=DEFAULT_MARKET),
}
REVIEW_FIELDS: dict[str, FieldType] = {
    "ts": TimestampField(),
    "job_id": IdField(),
    "worker_id": IdField(),
    "stars": AmountField(MAX_STARS, is_required=True),
    "employer_id": IdField(default=""),
    "market": IdField(default=DEFAULT_MARKET),
}
