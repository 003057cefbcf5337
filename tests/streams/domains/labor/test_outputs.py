"""The worker, job and employer records that the labor domain publishes."""

import math
import random

import pytest

from marketrank.models.labor.action_resolution import MAX_APPLICANTS
from marketrank.models.labor.market import MAX_INCREMENTAL_EVENTS
from marketrank.streams.domains.labor.events import APPLICATIONS

from oracles.golden import make_application, make_golden_applications
from oracles.reference_labor import compute_worker_scores
from support.builders.labor import get_output_column, make_duel, make_job, score_applications
from support.commands import replay_files
from support.embedded import run_embedded_runtime
from support.events import DAY_MS, START_MS, decode_events, parse_records
from support.paths import require_real_data


def test_records_are_rounded_and_formatted_as_documented(tmp_path):
    outputs = score_applications(tmp_path, make_golden_applications())
    hire_score = compute_worker_scores(make_golden_applications())["default", "A"]["hire_score"]
    assert outputs["worker-scores"][0] == (
        b'{"market":"default","worker_id":"A","rating":5.57,"hire_score":%.3f,"jobs":3,"hires":2,'
        b'"skills":{},"stars":null,"last_ts":"1970-01-01T00:00:03.000Z"}' % hire_score
    )
    assert outputs["job-scores"][:2] == [
        b'{"market":"default","job_id":"j1","employer_id":"e1","importance":null,"applicants":4}',
        b'{"market":"default","job_id":"j2","employer_id":"e2","importance":-0.333,"applicants":3}',
    ]
    assert outputs["employer-scores"][1] == b'{"market":"default","employer_id":"e2","weight":0.222,"jobs":2}'


def test_retracting_the_only_action_deletes_the_worker_the_job_and_the_employer(tmp_path):
    output_names = ("worker-scores", "job-scores", "employer-scores")
    outputs = score_applications(tmp_path, [make_application(1, "w", "hire", employer_id="e")])
    assert [len(outputs[name]) for name in output_names] == [1, 1, 1]
    outputs = score_applications(tmp_path, [make_application(2, "w", "retract")])
    assert not any(outputs.values())


def test_a_job_with_too_many_events_for_an_incremental_update_is_scored_by_the_refresh(tmp_path):
    events = make_job(1, {f"w{index}": "reject" if index else "hire" for index in range(MAX_INCREMENTAL_EVENTS + 1)})

    async def post_events(runtime):
        await runtime.post_events(APPLICATIONS, decode_events("applications", events))
        assert not list(runtime.scan_output_records("worker-scores"))

    outputs = run_embedded_runtime(tmp_path, post_events)
    assert get_output_column(outputs, "worker-scores", "rating")["w0"] == 17


def test_a_hire_changes_the_hire_scores_of_other_workers_only_on_a_new_day(tmp_path):
    def add_and_get_score_of_c(events):
        return get_output_column(score_applications(tmp_path, events), "worker-scores", "hire_score")["c"]

    initial_score = add_and_get_score_of_c(make_duel(1, "c", "a") + make_duel(2, "a", "b"))
    assert add_and_get_score_of_c(make_duel(3, "b", "a", START_MS + DAY_MS - 1)) == initial_score
    assert add_and_get_score_of_c(make_duel(4, "b", "a", START_MS + DAY_MS)) != initial_score


@pytest.mark.parametrize("actions", [["hire"], ["reject"] * 4, ["interview"] * 4])
def test_a_job_with_a_single_level_leaves_every_applicant_with_the_initial_scores(tmp_path, actions):
    events = make_job(1, {f"w{index}": action for index, action in enumerate(actions)}, employer_id="e", skills=["s"])
    records = parse_records(score_applications(tmp_path, events), "worker-scores").values()
    scores = [(record["rating"], record["hire_score"], record["skills"]) for record in records]
    assert scores == [(1, 0, {"s": 1})] * len(actions)


def test_replay_of_travel_stack_exchange_gives_the_golden_top_three(tmp_path):
    outputs = replay_files(tmp_path, require_real_data("se_travel.csv.gz"))
    ratings = get_output_column(outputs, "worker-scores", "rating")
    top_three = sorted(ratings.items(), key=lambda pair: -pair[1])[:3]
    assert top_three == [("w002575", 238.30), ("w003204", 223.63), ("w001919", 204.27)]


class TestAnEmployerWhoAlwaysHiresTheWorseWorker:
    @pytest.fixture(scope="class")
    @classmethod
    def outputs(cls, tmp_path_factory):
        """Workers w0 to w7 ascend in quality. Every fifth job is that of the employer `contrary`."""
        rng = random.Random(1)
        events = []
        for number in range(1500):
            worse, better = (f"w{quality}" for quality in sorted(rng.sample(range(8), 2)))
            if number % 5 == 4:
                events += make_duel(number, worse, better, employer_id="contrary")
            else:
                events += make_duel(number, better, worse, employer_id="reliable")
        return score_applications(tmp_path_factory.mktemp("state"), events)

    def test_gets_a_weight_of_zero(self, outputs):
        assert get_output_column(outputs, "employer-scores", "weight")["contrary"] == 0

    @pytest.mark.parametrize("field", ["rating", "hire_score"])
    def test_does_not_disturb_the_order_of_the_workers(self, outputs, field):
        scores = list(get_output_column(outputs, "worker-scores", field).values())
        assert len(scores) == 8
        assert all(map(math.isfinite, scores))
        assert scores == sorted(scores)


class TestAJobOverTheApplicantLimit:
    @pytest.fixture(scope="class")
    @classmethod
    def events(cls):
        """The job `j` has two applicants too many. Its rejections come in pairs with equal times."""
        rejections = [make_application(10 + i // 2, f"w{i:04}", "reject") for i in range(MAX_APPLICANTS + 1)]
        return [*rejections, make_application(9999, "late", "hire"), make_application(9999, "other", "hire", "j2")]

    @pytest.fixture(scope="class")
    @classmethod
    def outputs(cls, tmp_path_factory, events):
        return score_applications(tmp_path_factory.mktemp("state"), events)

    def test_is_the_only_job_that_reports_left_out_applicants(self, outputs):
        jobs = parse_records(outputs, "job-scores")
        assert (jobs["default", "j"]["applicants"], jobs["default", "j"]["left_out"]) == (MAX_APPLICANTS, 2)
        assert "left_out" not in jobs["default", "j2"]

    def test_keeps_the_highest_actions_then_the_earliest_then_the_least_ids(self, events, outputs):
        ratings = get_output_column(outputs, "worker-scores", "rating")
        assert {event["worker_id"] for event in events} - set(ratings) == {"w4999", "w5000"}
        assert ratings["late"] == 17

    def test_gives_the_same_records_in_any_order(self, tmp_path, events, outputs):
        shuffled = random.Random(1).sample(events, len(events))
        score_applications(tmp_path, shuffled[:3000])
        assert score_applications(tmp_path, shuffled[3000:]) == outputs
