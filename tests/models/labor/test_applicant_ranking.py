"""How `Labor.rank` orders the applicants to a new job."""

import math

import pytest
from pytest import approx

from marketrank.models import Labor, LaborSettings

from oracles.golden import make_application, make_golden_applications
from support.builders.labor import METHODS, generate_dense_events, get_scores, make_job, make_review
from support.events import DAY_MS, START_MS

APPLICANTS = ["w0", "w1", "w2", "W0", "W1", "ž2", "stranger"]
GOLDEN_HIRE_SCORES = {"B": 0.202756, "C": -0.201264, "D": -0.384847}


@pytest.fixture(scope="module")
def labor():
    return Labor(*generate_dense_events(2))


def get_chances(ranking):
    return [applicant.chance for applicant in ranking]


@pytest.mark.parametrize(("stars_weight", "expected_order"), [(0.5, "ACB"), (0, "ABC"), (1, "CAB")])
def test_the_hybrid_order_lies_between_the_orders_by_rating_and_by_stars(stars_weight, expected_order):
    events = make_job(1, {"A": "hire", "B": "interview", "C": "reject"})
    reviews = [make_review("C", 5), make_review("A", 4), make_review("B", 3)]
    labor = Labor(events, reviews, settings=LaborSettings(hybrid_stars_weight=stars_weight))
    assert "".join(get_scores(labor.rank(["B", "C", "A"], method="hybrid"))) == expected_order


def test_the_default_method_is_the_hire_model():
    scores = get_scores(Labor(make_golden_applications(3)).rank(["D", "C", "B"], "e1"))
    assert list(scores) == list(GOLDEN_HIRE_SCORES)
    assert scores == approx(GOLDEN_HIRE_SCORES, abs=1e-6)


def test_the_chances_under_the_hire_model_are_the_softmax_of_its_scores():
    ranking = Labor(make_golden_applications(3)).rank(["D", "C", "B"], "e1")
    odds = [math.exp(score) for score in GOLDEN_HIRE_SCORES.values()]
    assert get_chances(ranking) == approx([value / sum(odds) for value in odds], abs=1e-6)


@pytest.mark.parametrize(("employer_id", "skills"), [("e1", ["a"]), ("e2", []), ("stranger", ["c"]), (None, ["b"])])
def test_a_new_job_gets_the_scores_that_the_backtest_gives_it_once_it_is_added(employer_id, skills):
    events, reviews = generate_dense_events(1)
    new_job = [
        make_application(START_MS + 99 * DAY_MS, worker_id, "reject", "last", employer_id=employer_id, skills=skills)
        for worker_id in APPLICANTS
    ]
    labor = Labor(events, reviews)
    later_methods = Labor(events + new_job, reviews)._methods_by_market["default"]
    for method in METHODS:
        backtest_scores = later_methods.get_historical_scores(method).scores[-len(APPLICANTS) :]
        expected = dict(zip(sorted(APPLICANTS), backtest_scores, strict=True))
        assert get_scores(labor.rank(APPLICANTS, employer_id, skills, method=method)) == approx(expected), method


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    @pytest.fixture
    def ranking(self, labor, method):
        return labor.rank([*APPLICANTS, " w0 ", 7, "7"], "e1", ["a", "b"], method=method)

    def test_each_distinct_applicant_appears_once(self, ranking):
        assert sorted(applicant.worker_id for applicant in ranking) == sorted([*APPLICANTS, "7"])

    def test_the_best_comes_first_and_ties_are_in_order_of_id(self, ranking):
        assert ranking == sorted(ranking, key=lambda applicant: (-round(applicant.score, 9), applicant.worker_id))

    def test_the_chances_descend_and_sum_to_one(self, ranking):
        chances = get_chances(ranking)
        assert sum(chances) == approx(1)
        assert chances == approx(sorted(chances, reverse=True))

    def test_unknown_workers_are_marked_and_get_equal_scores(self, ranking):
        assert {applicant.worker_id for applicant in ranking if not applicant.known} == {"7", "stranger"}
        assert get_scores(ranking)["7"] == get_scores(ranking)["stranger"]

    def test_a_single_applicant_has_a_chance_of_one(self, labor, method):
        assert get_chances(labor.rank(["w0"], method=method)) == [1]

    def test_no_applicants_give_an_empty_ranking(self, labor, method):
        assert labor.rank([], method=method) == []


@pytest.mark.parametrize(("method", "newcomer_score"), [("hire_model", -0.007404), ("workerrank", 1)])
def test_a_worker_who_only_applied_or_was_retracted_is_a_newcomer(method, newcomer_score):
    events = [
        *make_golden_applications(),
        make_application(9, "idle", "applied"),
        make_application(9, "retracted", "retract"),
        make_application(8, "retracted", "hire"),
    ]
    ranking = Labor(events).rank(["idle", "retracted", "stranger"], "stranger", method=method)
    assert [applicant.score for applicant in ranking] == approx([newcomer_score] * 3, abs=1e-6)
    assert [applicant.known for applicant in ranking] == [False] * 3


@pytest.mark.parametrize(
    ("stars_of_a", "stars_of_b", "expected_chances"), [(5, 1, approx([0.75, 0.25], abs=0.01)), (1, 5, [0.5, 0.5])]
)
def test_the_chances_under_another_method_follow_its_past_accuracy(stars_of_a, stars_of_b, expected_chances):
    events = []
    for number in range(10, 210):
        winner, loser = "AB" if number % 4 else "BA"
        events += make_job(number, {winner: "hire", loser: "reject"})
    labor = Labor(events, [make_review("A", stars_of_a), make_review("B", stars_of_b), make_review("C", 5)])
    assert get_chances(labor.rank(["A", "B"], method="stars")) == expected_chances


@pytest.mark.parametrize("stars", [0.1, 1.1, 3.3, 4.1, 4.7, 4.9])
def test_a_method_whose_past_scores_never_differed_gives_equal_chances(stars):
    actions = {"A": "hire"} | dict.fromkeys("BCDEF", "reject")
    events = [event for number in range(10, 17) for event in make_job(number, actions)]
    labor = Labor(events, [make_review(worker_id, stars) for worker_id in actions])
    assert get_chances(labor.rank(["A", "new"], method="stars")) == [0.5, 0.5]


@pytest.mark.parametrize(("text", "skills"), [("b| a|b", ["a", "b"]), ("ab", ["ab"]), ("", [])])
def test_skills_may_be_text_as_in_a_file(labor, text, skills):
    expected = labor.rank(APPLICANTS, skills=skills, method="skills")
    assert labor.rank(APPLICANTS, skills=text, method="skills") == expected


def test_an_unseen_skill_gives_everyone_the_initial_rating(labor):
    assert set(get_scores(labor.rank(APPLICANTS, skills="ab", method="skills")).values()) == {1}


@pytest.mark.parametrize("method", ["stars", "hybrid"])
def test_with_reviews_alone_the_unreviewed_rank_last(method):
    labor = Labor([], [make_review("A", 0), make_review("B", 4), make_review("B", 5, job_id="k")])
    ranking = labor.rank(["0", "A", "B"], method=method)
    assert [(applicant.worker_id, applicant.known) for applicant in ranking] == [("B", True), ("A", True), ("0", False)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "elo"}, "method: expected one of hire_model, .*, got 'elo'"),
        ({"market": "mars"}, r"market: expected one of \['default'\], got 'mars'"),
        ({"applicants": ["A", None]}, "row 1: applicants: required, but missing"),
        ({"applicants": "AB"}, "applicants: expected several ids, got the text 'AB'"),
        ({"employer_id": 1.5}, "employer_id: expected .*, got float"),
    ],
)
def test_an_invalid_argument_is_named_in_the_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        Labor(make_golden_applications()).rank(**{"applicants": ["A"]} | arguments)
