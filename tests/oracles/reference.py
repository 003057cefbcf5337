"""A slow, direct implementation of the labor and ads scores: the oracle that tests compare the engine with.

It shares no code with marketrank. Events are dicts with the documented fields, already valid: ids are strings,
enumerations lower case, `ts` epoch milliseconds, money floats, and an optional field is missing or None. They may
be duplicated and in any order. An erasure is {"ts", "subject", "id"}. No result is rounded.

Python compares text by code point, which is the order of its UTF-8 bytes.
"""

import json
import math
from collections import defaultdict
from itertools import combinations, pairwise

DAY_MS = 86_400_000
MICROS = 1_000_000

LEVELS = {"reject": 0, "hide": 1, "ignore": 2, "shortlist": 3, "interview": 4, "hire": 5}
SHORTLIST = LEVELS["shortlist"]
HIRE = LEVELS["hire"]
K_FACTOR = 32

TYPE_ORDER = {"impression": 0, "click": 1, "conversion": 2}
LOOKBACK_DAYS = {"click": 7, "impression": 1}


def group_by(rows, key):
    """Return {key(row): the rows with that key, in order}."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def is_erased(event, subject, erasures):
    """Return whether an erasure covers the `subject` (worker, employer or user) of `event`, by the event's time."""
    return any(
        erasure["subject"] == subject and erasure["id"] == event.get(f"{subject}_id") and event["ts"] <= erasure["ts"]
        for erasure in erasures
    )


# Labor


def compute_labor_scores(applications, erasures=(), weighted=True, reviews=()):
    """Return the worker, job and employer scores, each keyed by (market, id).

    With `weighted` false, the employers' weights are still computed and returned, but every job has the weight 1.
    `reviews` only show by when a job had begun.
    """
    workers = {}
    jobs = {}
    employers = {}
    importances = defaultdict(list)
    for market, market_events in group_by_market(applications, erasures, reviews).items():
        for _, job_id, employer_id, actions_by_worker in list_jobs_in_order(market_events):
            for worker_id in actions_by_worker:
                workers.setdefault((market, worker_id), {"rating": 1.0, "jobs": 0, "hires": 0, "last_ts": -math.inf})
            levels = {worker_id: level for worker_id, (level, _) in actions_by_worker.items()}
            previous_ratings = {worker_id: workers[market, worker_id]["rating"] for worker_id in actions_by_worker}
            weight = employers.get((market, employer_id), {"weight": 1.0})["weight"] if weighted else 1.0

            for worker_id, (level, ts) in actions_by_worker.items():
                worker = workers[market, worker_id]
                if len(actions_by_worker) > 1:
                    worker["rating"] += (
                        K_FACTOR
                        / (len(actions_by_worker) - 1)
                        * weight
                        * compute_surplus(worker_id, levels, previous_ratings)
                    )
                worker["jobs"] += 1
                worker["hires"] += level == HIRE
                worker["last_ts"] = max(worker["last_ts"], ts)

            importance = compute_importance(levels, previous_ratings)
            jobs[market, job_id] = {
                "employer_id": employer_id,
                "importance": importance,
                "applicants": len(actions_by_worker),
            }
            if employer_id is not None:
                history = importances[market, employer_id]
                history.append(importance)
                employers[market, employer_id] = {"weight": compute_employer_weight(history), "jobs": len(history)}
    return {"worker-scores": workers, "job-scores": jobs, "employer-scores": employers}


def group_by_market(events, erasures, other_events=()):
    """Return each market's events, without those of erased workers and with erased employers blanked.

    A worker is erased from each job that had any of `events` or `other_events` by the time of the erasure.
    """

    def get_job(event):
        return event.get("market") or "default", event["job_id"]

    jobs = group_by([*events, *other_events], get_job)
    start_times = {job: min(event["ts"] for event in job_events) for job, job_events in jobs.items()}
    remaining_events = [
        {**event, "employer_id": None} if is_erased(event, "employer", erasures) else event
        for event in events
        if not is_erased(event | {"ts": start_times[get_job(event)]}, "worker", erasures)
    ]
    return group_by(remaining_events, lambda event: event.get("market") or "default")


def compute_employer_weight(importances):
    """Return the mean of 1 and the defined `importances` of an employer's jobs, and at least 0."""
    defined_importances = [importance for importance in importances if importance is not None]
    return max(0.0, (1 + sum(defined_importances)) / (1 + len(defined_importances)))


def list_jobs_in_order(events):
    """Return (time, job id, employer id, {worker id: (level, ts)}) for each job of one market with an action."""
    jobs = []
    for job_id, job_events in group_by(events, lambda event: event["job_id"]).items():
        actions_by_worker = {}
        for worker_id, application in sorted(group_by(job_events, lambda event: event["worker_id"]).items()):
            if action := resolve_action(application):
                actions_by_worker[worker_id] = action
        if not actions_by_worker:
            continue
        hire_times = [ts for level, ts in actions_by_worker.values() if level == HIRE]
        time = min(hire_times or [ts for _, ts in actions_by_worker.values()])
        employer_candidates = [
            (event["ts"], event["employer_id"]) for event in job_events if event.get("employer_id") is not None
        ]
        jobs.append((time, job_id, max(employer_candidates)[1] if employer_candidates else None, actions_by_worker))
    return sorted(jobs, key=lambda job: job[:2])


def resolve_action(events):
    """Return the effective (level, ts) of one worker's `events` in one job, or None."""
    retracted_ts = max((event["ts"] for event in events if event["action"] == "retract"), default=-math.inf)
    actions = [
        (LEVELS[event["action"]], event["ts"])
        for event in events
        if event["action"] in LEVELS and event["ts"] >= retracted_ts
    ]
    if not actions:
        return None
    highest = max(level for level, _ in actions)
    if highest >= SHORTLIST:
        return highest, min(ts for level, ts in actions if level == highest)
    return max(actions, key=lambda action: (action[1], action[0]))


def compute_surplus(worker_id, levels, ratings):
    """Return one applicant's actual minus expected points over a job's games."""
    total = 0.0
    for opponent_id in levels:
        if opponent_id == worker_id or levels[worker_id] == levels[opponent_id] < SHORTLIST:
            continue
        actual = compute_points(levels[worker_id], levels[opponent_id])
        total += actual - compute_expected_points(ratings[worker_id], ratings[opponent_id])
    return total


def compute_points(value, opponent_value):
    """Return 1 for a win, 0.5 for a tie and 0 for a loss."""
    if value == opponent_value:
        return 0.5
    return 1.0 if value > opponent_value else 0.0


def compute_expected_points(rating, opponent_rating):
    """Return the Elo probability of winning against the opponent."""
    exponent = min((opponent_rating - rating) / 400, 300)  # 10 ** 309 overflows.
    return 1 / (1 + 10**exponent)


def compute_importance(levels, ratings):
    """Return Goodman and Kruskal's gamma between `levels` and `ratings`, or None if every pair is tied."""
    concordant_count = 0
    discordant_count = 0
    for a, b in combinations(levels, 2):
        if levels[a] != levels[b] and abs(ratings[a] - ratings[b]) > 1e-9:
            if (ratings[a] > ratings[b]) == (levels[a] > levels[b]):
                concordant_count += 1
            else:
                discordant_count += 1
    return (
        (concordant_count - discordant_count) / (concordant_count + discordant_count)
        if concordant_count + discordant_count
        else None
    )


# Ads


def compute_ads_scores(events, erasures=(), window_days=30, lookback_days=LOOKBACK_DAYS):
    """Return the user, line item and advertiser scores by published key. A line item is (id, advertiser id)."""
    users = {}
    line_items = {}
    advertisers = {}
    for category, category_events in group_by(events, lambda event: event["category"]).items():
        effective_events = list_effective_events(category_events, erasures, window_days)
        edges = group_into_edges(effective_events, lookback_days)
        roi = defaultdict(dict)
        for (user_id, line_item), edge in edges.items():
            roi[user_id][line_item] = compute_roi_thousandths(edge)
        b = compute_line_item_scores(roi)

        for user_id, user_events in group_by(effective_events, lambda event: event["user_id"]).items():
            score = sum(g / 1000 * b[line_item] for line_item, g in roi.get(user_id, {}).items())
            if score > 0:
                users[category, user_id] = {"score": score, "last_ts": max(event["ts"] for event in user_events)}

        audiences = defaultdict(set)
        for line_item, score in b.items():
            attributed_events = [event for (_, item), edge in edges.items() if item == line_item for event in edge]
            audience = {event["user_id"] for event in attributed_events}
            line_item_id, advertiser_id = line_item
            has_id_collision = sum(other_id == line_item_id for other_id, _ in b) > 1
            line_items[(category, *line_item) if has_id_collision else (category, line_item_id)] = {
                "advertiser_id": advertiser_id,
                "score": score,
                "users": len(audience),
                "impressions": sum(event["type"] == "impression" for event in attributed_events),
                "clicks": sum(event["type"] == "click" for event in attributed_events),
                "conversions": sum(map(is_order, attributed_events)),
                "cost": sum_cost_micros(attributed_events) / MICROS,
                "value": sum(sum_value_micros(edge) for (_, item), edge in edges.items() if item == line_item) / MICROS,
            }
            audiences[advertiser_id] |= audience
            advertiser = advertisers.setdefault((category, advertiser_id), {"score": 0.0})
            advertiser["score"] += score
            advertiser["users"] = len(audiences[advertiser_id])
    return {"user-scores": users, "line-item-scores": line_items, "advertiser-scores": advertisers}


def list_edges(events, window_days=30):
    """Return by category every edge with its first event's features ({} for none), sorted by (user, line item).

    A category without an edge is absent. `cost` is what was spent, so it may be 0.
    """
    result = defaultdict(list)
    for category, category_events in group_by(events, lambda event: event["category"]).items():
        edges = group_into_edges(list_effective_events(category_events, (), window_days), LOOKBACK_DAYS)
        for (user_id, (line_item_id, _)), edge in sorted(edges.items()):
            result[category].append(
                {
                    "user_id": user_id,
                    "line_item_id": line_item_id,
                    "first_ts": edge[0]["ts"],
                    "first_type": edge[0]["type"],
                    "features": edge[0]["features"],
                    "first_conversion_ts": min((event["ts"] for event in edge if is_order(event)), default=None),
                    "cost": sum_cost_micros(edge) / MICROS,
                    "value": sum_value_micros(edge) / MICROS,
                }
            )
    return dict(result)


def count_unattributed(events, window_days=30, lookback_days=LOOKBACK_DAYS):
    """Return the number of one category's conversions that are attributed to no line item."""
    effective_events = list_effective_events(events, (), window_days)
    return len(effective_events) - sum(map(len, group_into_edges(effective_events, lookback_days).values()))


def count_ties(events, window_days=30):
    """Return the number of conversions whose newest copies have the same time but different values."""
    return sum(event["is_tied"] for event in list_effective_events(events, (), window_days))


def compute_stream_time(events):
    """Return the time of the newest event that is not a stray, or None. Voids do not count, but erased events do."""
    fields = ("ts", "user_id", "line_item_id", "type", "event_id")
    distinct = {tuple(map(event.get, fields)) for event in events if event["type"] != "void"}
    times = sorted(ts for ts, *_ in distinct)[-32:]
    for stray_count in range(8, 0, -1):
        older = times[:-stray_count]
        strays = times[-stray_count:]
        if stray_count < len(older):
            gap = strays[0] - older[-1]
            earlier_gaps = [later - earlier for earlier, later in pairwise(older[len(older) // 4 :])]
            if gap > 3 * DAY_MS and gap > 5 * max(earlier_gaps):
                return older[-1]
    return max(times, default=None)


def list_effective_events(events, erasures, window_days):
    """Return one category's sorted events that are in the window and not erased or voided, with copies merged."""
    stream_time = compute_stream_time(events)
    if stream_time is None:
        return []
    # The window has only a lower bound, so a stray or a void that is newer than the stream time still counts.
    first_day = stream_time // DAY_MS - window_days + 1
    admitted_events = [
        convert_to_micros(event)
        for event in events
        if event["ts"] // DAY_MS >= first_day and not is_erased(event, "user", erasures)
    ]
    voided_keys = {(event["user_id"], event["event_id"]) for event in admitted_events if event["type"] == "void"}
    unvoided_events = [
        event
        for event in admitted_events
        if event["type"] != "void" and (event["user_id"], event["event_id"]) not in voided_keys
    ]
    return sorted(map(merge_copies, group_by(unvoided_events, get_identity_key).values()), key=get_sort_key)


def merge_copies(copies):
    """Return the greatest copy. Its `named_id` is the line item that the copies name explicitly, if any."""
    copies = sorted(copies, key=get_sort_key)
    latest = copies[-1]
    if latest["type"] != "conversion":
        return latest | {"named_id": latest["line_item_id"], "is_tied": False}
    named_ids = [
        event["line_item_id"]
        for event in copies
        if event["line_item_id"] and event["advertiser_id"] == latest["advertiser_id"]
    ]
    return latest | {
        "ts": copies[0]["ts"],
        "named_id": named_ids[-1] if named_ids else None,
        "is_tied": len({event["value"] for event in copies if event["ts"] == latest["ts"]}) > 1,
    }


def is_refund(event):
    return event["type"] == "conversion" and (event["value"] or 0) < 0


def is_order(event):
    return event["type"] == "conversion" and not is_refund(event)


def convert_to_micros(event):
    """Return the event with every optional field present, and its money in integer millionths or None."""
    cost = event.get("cost")
    value = event.get("value") if event["type"] == "conversion" else None
    return {
        **event,
        "line_item_id": event.get("line_item_id"),
        "event_id": event.get("event_id"),
        "features": event.get("features") or {},
        "cost": None if cost is None else round(cost * MICROS),
        "value": None if value is None else round(value * MICROS),
    }


def get_identity_key(event):
    """Return a key that is equal for the copies of one event."""
    if event["event_id"] is not None:
        return event["user_id"], event["type"], event["event_id"], is_refund(event)
    return (
        event["user_id"],
        event["type"],
        event["ts"],
        event["line_item_id"],
        event["advertiser_id"],
        event["cost"],
        event["value"],
    )


def get_sort_key(event):
    """Return the key of the total order of events.

    Absent values come first, but after refunds. Features compare as compact JSON with sorted keys.
    """
    features = json.dumps(event["features"], sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    fields = (
        event["ts"],
        TYPE_ORDER[event["type"]],
        not is_refund(event),
        event["value"],
        event["line_item_id"],
        event["advertiser_id"],
        event["cost"],
        event["event_id"],
        features if event["features"] else None,
    )
    return [(field is not None, field) for field in fields]


def group_into_edges(effective_events, lookback_days):
    """Return {(user id, line item): its events, in order}. Unattributed conversions are omitted."""
    edges = defaultdict(list)
    for user_id, user_events in group_by(effective_events, lambda event: event["user_id"]).items():
        for event in user_events:
            if line_item := find_line_item(event, user_events, lookback_days):
                edges[user_id, line_item].append(event)
    return dict(edges)


def find_line_item(event, user_events, lookback_days):
    """Return the (line item id, advertiser id) that `event` is attributed to, or None."""
    if event["named_id"]:
        return event["named_id"], event["advertiser_id"]
    earlier_events = [
        other
        for other in user_events
        if other["advertiser_id"] == event["advertiser_id"] and other["ts"] <= event["ts"]
    ]
    if is_refund(event):
        for order in filter(is_order, user_events):
            if event["event_id"] is not None and order["event_id"] == event["event_id"]:
                return find_line_item(order, user_events, lookback_days)
        orders = [
            (order["ts"], find_line_item(order, user_events, lookback_days))
            for order in filter(is_order, earlier_events)
        ]
        return max((order for order in orders if order[1]), default=(None, None))[1]
    for event_type in ("click", "impression"):
        min_ts = event["ts"] - lookback_days[event_type] * DAY_MS
        exposures = [other for other in earlier_events if other["type"] == event_type and other["ts"] >= min_ts]
        if exposures:
            return exposures[-1]["line_item_id"], event["advertiser_id"]
    return None


def sum_cost_micros(events):
    return sum(event["cost"] or 0 for event in events)


def sum_value_micros(events):
    """Return the value of one edge's orders minus its refunds, and at least 0."""
    return max(
        0,
        sum(MICROS if event["value"] is None else event["value"] for event in events if event["type"] == "conversion"),
    )


def compute_roi_thousandths(edge):
    """Return 1000 · value / cost, rounded down. An edge without an impression or a click has 0."""
    if all(event["type"] == "conversion" for event in edge):
        return 0
    cost = sum_cost_micros(edge) or MICROS
    return min(1000 * sum_value_micros(edge) // max(cost, MICROS // 1000), 10**12)


def compute_line_item_scores(roi):
    """Return the damped dominant eigenvector b of the matrix M, given {user id: {line item: ROI g}}."""
    items = sorted({item for returns in roi.values() for item in returns})
    matrix = {row: dict.fromkeys(items, 0) for row in items}
    for returns in roi.values():
        for row in returns:
            for column, g in returns.items():
                matrix[row][column] += g

    b = {item: 1 / len(items) for item in items}
    for _ in range(1000):
        product = {row: sum(matrix[row][column] * b[column] for column in items) for row in items}
        total = sum(product.values())
        if total == 0:
            break
        previous = b
        b = {item: 0.95 * product[item] / total + 0.05 / len(items) for item in items}
        if sum(abs(b[item] - previous[item]) for item in items) < 1e-12:
            break
    return b
