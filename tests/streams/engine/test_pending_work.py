"""`PendingWork` on its own, with plain objects as scopes and a clock that the test sets."""

from dataclasses import dataclass, field

import pytest

from marketrank.streams.engine.pending_work import REFRESH_TASK, RETRAINING_TASK, PendingWork


@dataclass(eq=False)
class FakeScope:
    is_retrainable: bool = True
    is_quarantined: bool = False
    has_retraining_failed: bool = False
    pending_since: dict = field(default_factory=dict)


@dataclass
class FakeClock:
    seconds: float = 0.0


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def pending_work(clock):
    return PendingWork(lambda: clock.seconds)


@pytest.fixture
def scope():
    return FakeScope()


def list_pending_tasks(pending_work, scope):
    scopes_by_task = {
        "update": pending_work.scopes_awaiting_update,
        "refresh": pending_work.scopes_awaiting_refresh,
        "retraining": pending_work.scopes_awaiting_retraining,
    }
    return [task for task, scopes in scopes_by_task.items() if scope in scopes]


def test_a_dirty_scope_waits_for_every_task(pending_work, scope):
    assert not pending_work.needs_refresh
    pending_work.mark_dirty(scope)
    assert list_pending_tasks(pending_work, scope) == ["update", "refresh", "retraining"]
    assert pending_work.needs_refresh


def test_a_scope_that_is_not_retrainable_never_waits_for_retraining(pending_work):
    scope = FakeScope(is_retrainable=False)
    pending_work.mark_dirty(scope)
    assert list_pending_tasks(pending_work, scope) == ["update", "refresh"]
    assert list(scope.pending_since) == [REFRESH_TASK]


def test_a_rebuilt_scope_needs_no_second_refresh(pending_work, scope):
    pending_work.mark_rebuilt(scope)
    assert list_pending_tasks(pending_work, scope) == ["update", "retraining"]


def test_a_refresh_request_schedules_nothing_else(pending_work, scope):
    pending_work.request_refresh(scope)
    assert list_pending_tasks(pending_work, scope) == ["refresh"]


def test_scopes_are_listed_once_in_the_order_of_their_first_change(pending_work):
    first = FakeScope()
    second = FakeScope()
    for scope in (first, second, first):
        pending_work.mark_dirty(scope)
    assert pending_work.begin_refresh().scopes == [first, second]


def test_an_update_of_score_changes_skips_the_scopes_in_which_only_counts_changed(pending_work):
    scored = FakeScope()
    counted = FakeScope()
    pending_work.mark_dirty(scored, has_score_changes=True)
    pending_work.mark_dirty(counted)
    assert pending_work.list_scopes_to_update(only_score_changes=True) == [scored]
    assert pending_work.list_scopes_to_update(only_score_changes=False) == [scored, counted]


@pytest.mark.parametrize("mark_again", [PendingWork.mark_dirty, PendingWork.mark_rebuilt])
def test_a_score_change_stays_pending_through_later_changes(pending_work, scope, mark_again):
    pending_work.mark_dirty(scope, has_score_changes=True)
    mark_again(pending_work, scope)
    assert pending_work.has_score_changes(scope)


def test_an_update_leaves_the_other_tasks_pending(pending_work, scope):
    pending_work.mark_dirty(scope, has_score_changes=True)
    pending_work.begin_update(scope)
    assert list_pending_tasks(pending_work, scope) == ["refresh", "retraining"]
    assert not pending_work.has_score_changes(scope)


def test_the_wait_starts_with_the_first_change(pending_work, scope, clock):
    for seconds in (5, 9):
        clock.seconds = seconds
        pending_work.mark_dirty(scope)
    assert scope.pending_since == {REFRESH_TASK: 5, RETRAINING_TASK: 5}


def test_the_wait_for_a_refresh_ends_when_it_finishes(pending_work, scope):
    pending_work.request_refresh(scope)
    batch = pending_work.begin_refresh()
    assert REFRESH_TASK in scope.pending_since
    pending_work.finish_refresh(batch)
    assert scope.pending_since == {}
    assert not pending_work.needs_refresh


@pytest.mark.parametrize(
    ("begin_task", "finish_task", "task"),
    [
        (PendingWork.begin_refresh, PendingWork.finish_refresh, REFRESH_TASK),
        (PendingWork.begin_retraining, PendingWork.finish_retraining, RETRAINING_TASK),
    ],
    ids=["refresh", "retraining"],
)
def test_a_scope_that_changes_during_a_task_stays_pending_since_its_start(
    pending_work, scope, clock, begin_task, finish_task, task
):
    pending_work.mark_dirty(scope)
    clock.seconds = 10
    batch = begin_task(pending_work)
    clock.seconds = 12
    pending_work.mark_dirty(scope)
    finish_task(pending_work, batch)
    assert scope.pending_since[task] == 10
    assert begin_task(pending_work).scopes == [scope]


def test_the_wait_of_a_quarantined_scope_outlasts_its_refresh(pending_work, scope):
    pending_work.request_refresh(scope)
    batch = pending_work.begin_refresh()
    scope.is_quarantined = True
    pending_work.finish_refresh(batch)
    assert scope.pending_since == {REFRESH_TASK: 0}
    assert not pending_work.needs_refresh


def test_a_requeued_scope_is_pending_but_has_no_waiting_change(pending_work, scope):
    pending_work.requeue_refresh([scope])
    assert list_pending_tasks(pending_work, scope) == ["refresh"]
    assert scope.pending_since == {}


def test_a_scope_whose_training_failed_keeps_waiting_but_is_not_retried(pending_work, scope):
    pending_work.mark_rebuilt(scope)
    batch = pending_work.begin_retraining()
    scope.has_retraining_failed = True
    pending_work.finish_retraining(batch)
    assert scope.pending_since == {RETRAINING_TASK: 0}
    assert not pending_work.scopes_awaiting_retraining


def test_an_aborted_retraining_makes_its_scopes_pending_again(pending_work, scope):
    pending_work.mark_dirty(scope)
    pending_work.abort_retraining(pending_work.begin_retraining())
    assert list(pending_work.scopes_awaiting_retraining) == [scope]


def test_deletions_need_a_refresh_until_they_are_taken(pending_work):
    pending_work.record_deletions()
    assert pending_work.needs_refresh
    assert [pending_work.take_deletions(), pending_work.take_deletions()] == [True, False]
    assert not pending_work.needs_refresh
