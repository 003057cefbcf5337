"""Measures the lift of the segment rules, and how often they find a target in noise. See docs/segments.md.

Lift is measured at 10% of the held-out rows, over six splits of the users. Salting the user ids changes the split.
"""

import argparse
import operator
from pathlib import Path

import numpy as np
import polars as pl
from process_driver import print_result
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from marketrank.models import Ads, AdsSettings
from marketrank.models.ads.events import AD_FIELDS
from marketrank.models.ads.segments.pairs import HOLDOUT_PERCENT
from marketrank.models.ads.simulator import simulate_events
from marketrank.models.columnar.frame import DAY_MS, HOUR_MS
from marketrank.models.columnar.string_column import StringColumn
from marketrank.models.simulation import START_MS

SPLIT_COUNT = 6
REACH_SHARE = 0.1
OPERATORS = {"=": operator.eq, ">=": operator.ge, "<=": operator.le}


def salt_user_ids(events: pl.DataFrame, salt: int) -> pl.DataFrame:
    return events.with_columns(pl.col("user_id") + f"#{salt}")


def compute_top_lift(groups: list[tuple[int, int]], row_count: int, conversion_count: int) -> float:
    """Return the lift at REACH_SHARE. `groups` are (rows, conversions), best first; the last one counts in part."""
    cumulative = np.vstack(([0, 0], groups)).cumsum(axis=0)
    return float(np.interp(REACH_SHARE * row_count, *cumulative.T)) / (REACH_SHARE * conversion_count)


def compute_rules_lift(record: dict) -> float:
    groups = [(segment["rows"], segment["conversions"]) for segment in record["segments"]]
    return compute_top_lift(groups, *np.sum(groups, axis=0))


def compute_boosted_lift(events: pl.DataFrame, record: dict) -> float:
    """Return the lift of scikit-learn's boosting on independently built pairs, with the rules' holdout and horizon."""
    events = events.filter(pl.col("type") != "void", pl.col("line_item_id").is_not_null()).sort("ts")
    features = [name for name in events.columns if name not in AD_FIELDS and name not in record["excluded_features"]]
    converted_ts = pl.col("ts").filter(pl.col("type") == "conversion").min().alias("converted")
    pairs = events.group_by("user_id", "line_item_id", maintain_order=True).agg(pl.all().first(), converted_ts)
    deadline = pl.col("ts") + record["horizon_hours"] * HOUR_MS
    pairs = pairs.filter(pl.col("type") != "conversion", deadline <= events["ts"].max())
    labels = pairs.select((pl.col("converted") <= deadline).fill_null(False)).to_series().to_numpy()
    is_held_out = StringColumn.from_strings(pairs["user_id"].to_list()).compute_hashes() % 100 < HOLDOUT_PERCENT
    table = pairs.select(features).with_columns(pl.col(pl.String).cast(pl.Categorical))
    model = HistGradientBoostingClassifier(
        learning_rate=0.05, max_iter=150, max_depth=4, min_samples_leaf=50, random_state=0
    )
    model.fit(table.filter(~is_held_out), labels[~is_held_out])
    scores = model.predict_proba(table.filter(is_held_out))[:, 1]
    test_labels = labels[is_held_out]
    ties = pl.DataFrame({"score": scores, "label": test_labels}).group_by("score").agg(pl.len(), pl.sum("label"))
    groups = ties.sort("score", descending=True).drop("score").rows()
    return compute_top_lift(groups, len(test_labels), test_labels.sum())


def measure_bank_lift(events: pl.DataFrame) -> None:
    rule_lifts = []
    boosted_lifts = []
    rule_counts = []
    for split in range(SPLIT_COUNT):
        salted_events = salt_user_ids(events, split)
        record = Ads(salted_events, settings=AdsSettings(window_days=1000)).segments("deposits")
        rule_lifts.append(compute_rules_lift(record))
        boosted_lifts.append(compute_boosted_lift(salted_events, record))
        rule_counts.append(len(record["segments"]))
    lifts = f"{np.mean(rule_lifts):.2f} ({min(rule_lifts):.2f} to {max(rule_lifts):.2f})"
    print_result("bank, lift", f"{lifts}, with at most {max(rule_counts)} rules; boosting {np.mean(boosted_lifts):.2f}")


def label_impressions(events: pl.DataFrame) -> pl.DataFrame:
    """Return the impressions, with a column `label` that says whether their user converts."""
    converters = events.filter(pl.col("type") == "conversion")["user_id"].implode()
    return events.filter(pl.col("type") == "impression").with_columns(label=pl.col("user_id").is_in(converters))


def measure_simulated_lift(event_count: int) -> None:
    rule_lifts = []
    boosted_lifts = []
    target_shares = []
    avoid_shares = []
    for seed in range(SPLIT_COUNT):
        columns, truth, _ = simulate_events(event_count, seed)
        table = pl.DataFrame({name: values.tolist() for name, values in columns.items()}).fill_nan(None)
        table = table.with_columns(pl.col(pl.String).replace("", None))
        ads = Ads(table, settings=AdsSettings(reputation=False))
        for category, (good_segment, bad_segment) in truth["segments"].items():
            record = ads.segments(category)
            events = table.filter(category=category)
            rule_lifts.append(compute_rules_lift(record))
            boosted_lifts.append(compute_boosted_lift(attribute_conversions(events), record))
            target_shares.append(compute_verdict_share(ads, events, good_segment, "target"))
            avoid_shares.append(compute_verdict_share(ads, events, bad_segment, "avoid"))
    print_result("simulator, lift", f"{np.mean(rule_lifts):.2f}; boosting {np.mean(boosted_lifts):.2f}")
    ratios = np.divide(rule_lifts, boosted_lifts)
    ratio_text = f"{ratios.mean():.2f}, at least {ratios.min():.2f} in {len(ratios)} runs"
    print_result("simulator, as a share of boosting's", ratio_text)
    for name, shares in (("good users in a target", target_shares), ("bad users in an avoid", avoid_shares)):
        print_result(f"simulator, planted {name} segment", f"{np.mean(shares):.0%}, at least {min(shares):.0%}")


def attribute_conversions(events: pl.DataFrame) -> pl.DataFrame:
    """Give each conversion without a line item that of the user's last click, or else impression, on the advertiser."""
    item = pl.col("line_item_id")
    for event_type, lookback_days in (("click", 7), ("impression", 1)):
        is_source = pl.col("type") == event_type
        last_item = pl.when(is_source).then(item).forward_fill().over("user_id", "advertiser_id")
        last_ts = pl.when(is_source).then("ts").forward_fill().over("user_id", "advertiser_id")
        is_within_lookback = pl.col("ts") - last_ts <= lookback_days * DAY_MS
        events = events.sort("ts").with_columns(item.fill_null(pl.when(is_within_lookback).then(last_item)))
    return events


def compute_verdict_share(ads: Ads, events: pl.DataFrame, planted_segment: dict, verdict: str) -> float:
    """Return the share of up to 200 users of `planted_segment` who match a segment with `verdict`."""
    members = events.filter(
        OPERATORS[condition["op"]](pl.col(condition["feature"]), condition["value"])
        for condition in planted_segment["conditions"]
    )
    users = members.unique("user_id", maintain_order=True).head(200).to_dicts()
    segments = [ads.match(user["category"], features=user) for user in users]
    return float(np.mean([bool(segment) and segment["verdict"] == verdict for segment in segments]))


def add_conversions(impressions: pl.DataFrame, labels: np.ndarray) -> pl.DataFrame:
    return pl.concat([impressions, impressions.filter(labels).with_columns(type=pl.lit("conversion"))])


def measure_false_targets(impressions: pl.DataFrame, run_count: int) -> None:
    """Count the runs that find a target after the column `label` of `impressions` is shuffled."""
    rng = np.random.default_rng(0)
    target_run_count = 0
    for run in range(run_count):
        labels = rng.permutation(impressions["label"].to_numpy())
        events = add_conversions(salt_user_ids(impressions.drop("label"), run), labels)
        record = Ads(events, settings=AdsSettings(window_days=1000)).segments(impressions["category"][0])
        target_run_count += any(segment["verdict"] == "target" for segment in record["segments"])
    print_result("shuffled labels, runs with a target", f"{target_run_count} of {run_count}")


def generate_returning_users(seed: int, sigma: float) -> pl.DataFrame:
    """Show 6 ads to each of 10,000 users, whose rates have a log-normal factor with `sigma` that no feature reveals."""
    rng = np.random.default_rng(seed)
    user_count = 10_000
    users = np.arange(user_count).repeat(6)
    os_codes = rng.integers(4, size=user_count)
    ages = rng.integers(18, 70, size=user_count)
    rates = 0.04 * np.where(os_codes == 0, 2.5, 1) * rng.lognormal(-(sigma**2) / 2, sigma, user_count)
    impressions = pl.DataFrame(
        {
            "ts": START_MS + rng.integers(28 * DAY_MS, size=len(users)),
            "user_id": users.astype(str),
            "line_item_id": (np.tile(np.arange(6), user_count) + 6 * rng.integers(3, size=len(users))).astype(str),
            "os": np.array(["ios", "android", "windows", "linux"])[os_codes[users]],
            "age": ages[users],
        }
    ).with_columns(type=pl.lit("impression"), advertiser_id=pl.lit("a"), category=pl.lit("shop"))
    return add_conversions(impressions, rng.random(len(users)) < rates[users])


def measure_reputation(run_count: int) -> None:
    for name, sigma in (("no lasting propensity", 0.0), ("lasting propensity", 1.0)):
        used_count = 0
        lifts = []
        for seed in range(run_count):
            events = generate_returning_users(seed, sigma)
            with_reputation = Ads(events).segments("shop")
            without_reputation = Ads(events, settings=AdsSettings(reputation=False)).segments("shop")
            used_count += with_reputation["reputation_feature"] is not None
            lifts.append((compute_rules_lift(with_reputation), compute_rules_lift(without_reputation)))
        lift_text = "lift {:.2f} with it, {:.2f} without".format(*np.mean(lifts, axis=0))
        print_result(f"reputation, {name}", f"in the rules of {used_count} of {run_count} runs; {lift_text}")


def run_benchmark(bank_path: Path | None, event_count: int, run_count: int) -> None:
    threadpool_limits(1)  # scikit-learn's threads busy-wait when the cores are in use.
    if bank_path:
        events = pl.read_csv(bank_path, infer_schema_length=None, try_parse_dates=True)
        events = events.with_columns(pl.col("ts").dt.epoch("ms"))
        measure_bank_lift(events)
        impressions = label_impressions(events)
    else:
        impressions = generate_returning_users(0, 0).filter(type="impression")
        impressions = impressions.with_columns(label=pl.int_range(pl.len()) % 20 == 0)
    measure_simulated_lift(event_count)
    measure_false_targets(impressions, run_count)
    measure_reputation(run_count // 5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--bank", type=Path, help="the Bank Marketing data as ad events; else labels of a simulation are shuffled"
    )
    parser.add_argument("--events", type=int, default=300_000, help="in each simulation")
    parser.add_argument("--runs", type=int, default=100, help="on shuffled labels; a fifth as many test reputation")
    arguments = parser.parse_args()
    run_benchmark(arguments.bank, arguments.events, arguments.runs)
