"""One domain's events and erasures, and the outputs that every way of processing them must give."""

import random
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from support.domain_cases import load_domain_case, simulate_events
from support.embedded import score_batches
from support.events import DOMAINS, write_json_lines

SIMULATED = "simulated"
"""In place of a seed, selects a run of the domain's simulator, which is large enough to fill every output."""


@dataclass(frozen=True)
class Scenario:
    domain_name: str
    seed: int | str
    settings: tuple[str, ...]
    events: dict[str, list[dict]]
    """By topic, without the erasures."""
    erasures: list[dict]

    @property
    def domain(self):
        return DOMAINS[self.domain_name]

    @property
    def inputs(self):
        """The events and the erasures, by topic."""
        return self.events | {"erasures": self.erasures}

    @cached_property
    def expected_outputs(self):
        """The outputs after one batch for each topic, on one shard. The domains' own tests check their values."""
        outputs = self.score_in_new_state(self.inputs.items())
        if self.seed == SIMULATED:
            assert all(outputs[output.name] for output in self.domain.outputs)
        assert any(outputs.values())
        return outputs

    def score_in_new_state(self, batches, shard_count=1):
        with tempfile.TemporaryDirectory() as state_directory:
            return score_batches(Path(state_directory), batches, *self.settings, f"shards={shard_count}")

    def write_input_files(self, directory):
        inputs = {topic: events for topic, events in self.inputs.items() if events}
        return [write_json_lines(directory / f"{topic}.jsonl", events) for topic, events in inputs.items()]

    def create_rng(self):
        return random.Random(f"{self.domain_name} {self.seed} test")


@cache
def build_scenario(domain_name, seed):
    rng = random.Random(seed)
    settings = (f"domains={domain_name}",)
    if seed == SIMULATED:
        events = simulate_events(domain_name, rng)
    else:
        case = load_domain_case(domain_name)
        events = case.generate_events(rng)
        settings += case.settings
    return Scenario(domain_name, seed, settings, events, _generate_erasures(DOMAINS[domain_name], events, rng))


def _generate_erasures(domain, events, rng):
    """For each subject, erase the id of a random event up to that event's time, which may spare later events."""
    erasures = []
    for kind in domain.event_kinds:
        for subject, field in {**kind.erasure_fields, **kind.blanking_fields}.items():
            candidates = [event for event in events.get(kind.topic, []) if event.get(field)]
            if candidates:
                event = rng.choice(candidates)
                erasures.append({"ts": event["ts"], "subject": subject, "id": event[field]})
    return erasures
