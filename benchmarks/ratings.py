"""Compares the rating model with scikit-surprise and river: errors, the cutoff, a simulated matrix and speed.

    uv run --with scikit-surprise --with river benchmarks/ratings.py RATINGS.csv

docs/ratings.md has the results.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import surprise
from numpy.typing import ArrayLike
from river import optim, reco

from marketrank.models import Ratings, RatingsSettings
from marketrank.models.columnar.frame import Frame, take_rows
from marketrank.models.protocol import run_refresh
from marketrank.models.ratings.catalog import RatingCatalog
from marketrank.models.ratings.events import RATING_FIELDS
from marketrank.models.ratings.simulator import simulate_events
from marketrank.models.schema.record_coercion import coerce_frame

PAIR_COLUMNS = ["user_id", "item_id"]
SVD_GRID = [
    {"n_factors": factor_count, "reg_all": penalty, "n_epochs": epoch_count, "lr_all": rate}
    for factor_count, penalty, (epoch_count, rate) in product([5, 32], [0.02, 0.05, 0.2], [(20, 0.005), (40, 0.01)])
]
RIVER_GRID = list(product([0.025, 0.05, 0.1], [0.01, 0.05]))
"""The learning rates of the biases and of the factors."""
RATING_OFFSET = 10
"""Shifts unrounded simulated ratings into the range that is accepted by default."""
MAX_TIMED_BATCHES = 5000


def compute_rmse(predicted: ArrayLike, actual: ArrayLike) -> float:
    return float(np.sqrt(np.mean((np.asarray(predicted) - np.asarray(actual)) ** 2)))


def measure_cpu_time[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    """Return the result of `function`, and the CPU seconds that it took."""
    start_time = time.process_time()
    return function(), time.process_time() - start_time


def list_rows(data: pd.DataFrame) -> list[tuple[str, str, float]]:
    return list(data[[*PAIR_COLUMNS, "rating"]].itertuples(index=False, name=None))


def select_current_ratings(data: pd.DataFrame) -> pd.DataFrame:
    """Return the ratings that marketrank uses, in its order, so that every method gets the same input."""
    current = data.sort_values(["ts", "rating"]).drop_duplicates(PAIR_COLUMNS, keep="last")
    return current.sort_values(["ts", *PAIR_COLUMNS])


def convert_to_data_frame(columns: dict[str, np.ndarray]) -> pd.DataFrame:
    return pd.DataFrame({name: column.tolist() for name, column in columns.items()})


def predict_with_marketrank(training: pd.DataFrame, test: pd.DataFrame, **settings: Any) -> list[float]:
    predictions = Ratings(training, settings=RatingsSettings(**settings)).predict_many(test[PAIR_COLUMNS])
    return [prediction["rating"] for prediction in predictions]


def predict_with_surprise(algorithm: surprise.AlgoBase, training: pd.DataFrame, test: pd.DataFrame) -> list[float]:
    reader = surprise.Reader(rating_scale=(training.rating.min(), training.rating.max()))
    algorithm.fit(surprise.Dataset.load_from_df(training[[*PAIR_COLUMNS, "rating"]], reader).build_full_trainset())
    return [algorithm.predict(user, item).est for user, item in test[PAIR_COLUMNS].itertuples(index=False)]


def predict_with_river(bias_rate: float, factor_rate: float, data: pd.DataFrame, start_row: int) -> Iterator[float]:
    """Learn every rating, and from `start_row` on yield its prediction first."""
    model = reco.BiasedMF(bias_optimizer=optim.SGD(bias_rate), latent_optimizer=optim.SGD(factor_rate), seed=0)
    low = data.rating.min()
    high = data.rating.max()
    for row, (user, item, rating) in enumerate(list_rows(data)):
        if row >= start_row:
            yield min(max(model.predict_one(user, item), low), high)
        model.learn_one(user, item, rating)


def compare_batch_fits(training: pd.DataFrame, test: pd.DataFrame) -> None:
    """Print each method's error and time. SVD is tuned on `test` itself, which favours it."""

    def predict_with_svd(options: dict[str, float]) -> list[float]:
        return predict_with_surprise(surprise.SVD(random_state=0, **options), training, test)

    best_options = min(SVD_GRID, key=lambda options: compute_rmse(predict_with_svd(options), test.rating))
    methods = {
        "marketrank": partial(predict_with_marketrank, training, test),
        "marketrank, biases only": partial(predict_with_marketrank, training, test, factors=0),
        "marketrank, literal": partial(predict_with_marketrank, training, test, literal=True),
        "surprise BaselineOnly": partial(predict_with_surprise, surprise.BaselineOnly(verbose=False), training, test),
        "surprise SVD": partial(predict_with_svd, {}),
        f"surprise SVD, best of {len(SVD_GRID)} {tuple(best_options.values())}": partial(
            predict_with_svd, best_options
        ),
    }
    for name, predict_ratings in methods.items():
        predicted, cpu_seconds = measure_cpu_time(predict_ratings)
        print(f"  {name:52} RMSE {compute_rmse(predicted, test.rating):.4f} in {cpu_seconds:.2f} s", flush=True)


def measure_quality(data: pd.DataFrame, liked_rating: float) -> None:
    """Print the errors of batch fits and of online learning, and the precision of calibrated cutoffs."""
    training_count = round(0.8 * len(data))
    print("The newest fifth, from a fit on the rest")
    compare_batch_fits(data[:training_count], data[training_count:])

    half_count = round(len(data) / 2)
    print("The second half, each rating predicted and then learned")
    [report] = Ratings(data).evaluate(0.5)["catalogs"]
    print(f"  marketrank: RMSE {report['methods']['live']['rmse']['value']:.4f}")
    errors = {
        rates: compute_rmse(list(predict_with_river(*rates, data, half_count)), data.rating[half_count:])
        for rates in RIVER_GRID
    }
    best_rates = min(errors, key=lambda rates: np.nan_to_num(errors[rates], nan=np.inf))
    print(f"  river BiasedMF, best of {len(errors)} {best_rates}: RMSE {errors[best_rates]:.4f}")

    print(f"The newest fifth, above a cutoff from the rest; liked is {liked_rating:g} or more")
    for target in (0.6, 0.7, 0.8, 0.9):
        [report] = Ratings(data, settings=RatingsSettings(liked=liked_rating, target=target)).evaluate()["catalogs"]
        point = report["realised"]
        summary = point and f"cutoff {point['cutoff']:.2f}, precision {point['precision']:.3f} of {point['pairs']:,}"
        print(f"  target {target}: {summary or report['reason']}")


def measure_matrix_recovery() -> None:
    """Print each method's error against the noise-free entries of simulated matrices."""
    for event_count, rank in ((100_000, 4), (20_000, 8)):
        columns, truth, _ = simulate_events(event_count, 0, rank=rank, rounds_to_stars=False)
        data = select_current_ratings(convert_to_data_frame(columns).drop(columns="catalog"))
        data["rating"] += RATING_OFFSET
        rng = np.random.default_rng(1)
        test = pd.DataFrame({name: rng.choice(data[name].unique(), 20_000) for name in PAIR_COLUMNS})
        true_pairs = ((truth["users"][user], truth["items"][item]) for user, item in test.itertuples(index=False))
        test["rating"] = [
            RATING_OFFSET + truth["mean"] + user["bias"] + item["bias"] + np.dot(user["factors"], item["factors"])
            for user, item in true_pairs
        ]
        print(f"A simulated matrix of rank {rank}, {len(data):,} noisy cells known, against the truth of random cells")
        print(f"  marketrank keeps {Ratings(data).cutoff()['factors']} factors")
        compare_batch_fits(data, test)


def measure_catalog_throughput(frame: Frame, batch_size: int, update: Callable[[RatingCatalog], object]) -> float:
    """Return the ratings per CPU second of `update` on the second half of `frame`, after a fit to the first half."""
    half_count = len(frame["ts"]) // 2
    catalog = RatingCatalog(RatingsSettings())
    catalog.add_events(take_rows(frame, slice(half_count)))
    run_refresh(catalog.prepare_refresh())
    stop = min(len(frame["ts"]), half_count + MAX_TIMED_BATCHES * batch_size)
    batches = [take_rows(frame, slice(start, start + batch_size)) for start in range(half_count, stop, batch_size)]
    start_time = time.process_time()
    for batch in batches:
        catalog.add_events(batch)
        update(catalog)
    return (stop - half_count) / (time.process_time() - start_time)


def measure_river_throughput(rows: list[tuple[str, str, float]]) -> float:
    """Return the ratings per CPU second of `learn_one` on the second half of `rows`, after the first half."""
    half_count = len(rows) // 2
    model = reco.BiasedMF(seed=0)
    for row in rows[:half_count]:
        model.learn_one(*row)
    start_time = time.process_time()
    for row in rows[half_count:]:
        model.learn_one(*row)
    return (len(rows) - half_count) / (time.process_time() - start_time)


def compare_incremental_updates(data: pd.DataFrame) -> None:
    """Print the better of two throughputs for each method. Neither includes decoding."""
    frame = coerce_frame(data, RATING_FIELDS)
    river_rate = max(measure_river_throughput(list_rows(data)) for _ in range(2))
    print(f"  river BiasedMF.learn_one: {river_rate:,.0f} a second")
    for batch_size in (1, 10, 100, 1000):
        learning_rate, listing_rate = (
            max(measure_catalog_throughput(frame, batch_size, update) for _ in range(2))
            for update in (RatingCatalog.learn_new_ratings, RatingCatalog.update_scores)
        )
        print(
            f"  batches of {batch_size:4}: {learning_rate:9,.0f} a second, {learning_rate / river_rate:5.1f} times; "
            f"with new lists {listing_rate:9,.0f}, {listing_rate / river_rate:5.1f} times",
            flush=True,
        )


def time_command(*arguments: object) -> tuple[float, float]:
    """Run a `marketrank` command, and return its wall-clock seconds and its CPU seconds."""
    start_cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-m", "marketrank.cli", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start_time, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_cpu_seconds


def measure_replay_speed(event_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for count in (2000, event_count):  # The first run compiles the kernels.
            path = Path(directory) / f"{count}.csv"
            time_command("simulate", "ratings", "--events", count, "--out", path)
            wall_seconds, cpu_seconds = time_command("replay", path, "--state", f"{path}.state", "--out", f"{path}.out")
    print(
        f"replay of {event_count:,}, start to end: "
        f"{event_count / wall_seconds:,.0f} a second, {event_count / cpu_seconds:,.0f} a CPU second"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="CSV with ts, user_id, item_id and rating")
    parser.add_argument("--only", choices=["quality", "planted", "speed"])
    parser.add_argument("--liked", type=float, default=8)
    parser.add_argument("--events", type=int, default=1_000_000, help="the number of ratings for replay")
    options = parser.parse_args()
    data = select_current_ratings(pd.read_csv(options.file, dtype=dict.fromkeys(PAIR_COLUMNS, str)))
    for literal in (False, True):  # Compile the kernels before anything is timed.
        predict_with_marketrank(data[:1000], data[:1], literal=literal)
    if options.only in (None, "quality"):
        measure_quality(data, options.liked)
    if options.only in (None, "planted"):
        measure_matrix_recovery()
    if options.only in (None, "speed"):
        print(f"The incremental update on {options.file.name}, by CPU time")
        compare_incremental_updates(data)
        print("The incremental update on simulated ratings of rank 4")
        compare_incremental_updates(convert_to_data_frame(simulate_events(100_000, 0).columns))
        measure_replay_speed(options.events)


if __name__ == "__main__":
    main()
