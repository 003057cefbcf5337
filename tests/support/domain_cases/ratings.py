"""The ratings domain's input to the contract suite."""

from marketrank.models import Ratings

from support.builders.ratings import make_colliding_ratings
from support.domain_cases import DomainCase


def generate_events(rng):
    return {"ratings": make_colliding_ratings(rng.choice([1500, 4000]), rng.randrange(1000))}


def compute_library_records(events_by_topic):
    records = list(Ratings(events_by_topic["ratings"]).recommendations())
    for record in records:
        for item in record["items"]:
            item["rating"] = round(item["rating"], 2)
    return {"item-recommendations": records}


CASE = DomainCase(generate_events, compute_library_records=compute_library_records)
