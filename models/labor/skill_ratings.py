"""Skill-wise WorkerRank (section 2.3.2 of the thesis), which keeps a rating for each worker and skill.

A job's tournament is played once more for each skill that it requires, among the applicants who claim that skill. It
uses the equations of `workerrank`, with the job's employer weight. An applicant who lists no skills claims them all.
A worker's score for a job is Σ weight × rating / Σ weight over the job's skills: see `compute_weighted_means`.
"""

from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from ..columnar.growable_table import GrowableTable
from ..columnar.id_interner import IdInterner, RecordInterner
from ..columnar.jit import compile_kernel, mix_hash
from ..columnar.string_column import StringColumn
from .action_resolution import ResolvedJobs
from .workerrank import INITIAL_RATING, compute_k_factor, play_tournament

_RATING_DTYPE = np.dtype([("rating", "f8"), ("is_rated", "?")])


class SkillListIndex(NamedTuple):
    """The members of every skill list. List l spans starts[l] to starts[l + 1] of `skills`, in order of name."""

    starts: np.ndarray
    skills: np.ndarray


class SkillListInterner:
    """Assigns codes to the distinct skill lists in a market's events, and to the skills in those lists."""

    def __init__(self) -> None:
        self.list_ids = IdInterner(reserve_empty_id=True)
        """Each list as a JSON array. Code 0 is an absent list."""
        self.skill_names = IdInterner()
        self._starts = GrowableTable(np.int64)
        self._starts.grow_to(2)
        self._members = GrowableTable(np.int64)

    @property
    def index(self) -> SkillListIndex:
        """The lists so far. Other threads may read it while more are added."""
        return SkillListIndex(self._starts.rows, self._members.rows)

    def intern_lists(self, json_arrays: StringColumn) -> np.ndarray:
        """Return the code of each list in `json_arrays`, and index the members of the new lists."""
        previous_count = len(self.list_ids)
        codes = self.list_ids.intern_ids(json_arrays)
        if len(self.list_ids) > previous_count:
            new_arrays = self.list_ids.strings[previous_count:].to_bytes_list()
            new_lists = msgspec.json.decode(b"[" + b",".join(new_arrays) + b"]")
            members = self.skill_names.intern_ids(StringColumn.from_strings(list(chain.from_iterable(new_lists))))
            offset = len(self._members.rows)
            self._members.grow_to(offset + len(members))[offset:] = members
            list_ends = offset + np.cumsum(list(map(len, new_lists)))
            self._starts.grow_to(len(self.list_ids) + 1)[previous_count + 1 :] = list_ends
        return codes


class SkillTournaments(NamedTuple):
    """One tournament for each job and required skill. Each has one entry for each of its job's applications."""

    job_indexes: np.ndarray
    skills: np.ndarray
    importances: np.ndarray
    prior_ratings: np.ndarray
    """By entry: the applicant's rating in the skill before the job."""
    is_claimed: np.ndarray
    """By entry: whether the applicant claimed the skill, and so played."""


class SkillProfiles(NamedTuple):
    """The skill ratings by worker. Worker w spans starts[w] to starts[w + 1] of `skills` and `ratings`."""

    starts: np.ndarray
    skills: np.ndarray
    ratings: np.ndarray
    digests: np.ndarray
    """A hash of each worker's rounded ratings. One further element, a 0, stands for all workers added since."""


class SkillRatings(NamedTuple):
    """The rating of each (worker, skill) pair of one market.

    Copies share `pairs`, which is append-only. Only one thread at a time may use an instance and its copies.
    """

    pairs: RecordInterner
    """Assigns a row of `ratings` to each key (worker << 32) + skill."""
    ratings: GrowableTable

    @classmethod
    def create_empty(cls) -> SkillRatings:
        """Return the state before any job."""
        return cls(RecordInterner(np.int64), GrowableTable(_RATING_DTYPE, (INITIAL_RATING, False)))

    def copy(self) -> SkillRatings:
        """Return a copy whose ratings change independently."""
        return SkillRatings(self.pairs, self.ratings.copy())

    def play_jobs(
        self, jobs: ResolvedJobs, skill_lists: SkillListIndex, employer_weights: np.ndarray, is_literal: bool
    ) -> SkillTournaments:
        """Play the tournaments of `jobs` in order. `employer_weights` are those that WorkerRank used for each job."""
        job_indexes, skills, pair_keys, is_claimed = _list_tournaments(jobs, skill_lists)
        pair_codes = np.empty(len(pair_keys), np.int64)
        pair_codes[is_claimed] = self.pairs.intern_records(pair_keys[is_claimed])
        pair_codes[~is_claimed] = self.pairs.find_codes(pair_keys[~is_claimed])
        table = self.ratings.grow_to(len(self.pairs.records))
        importances, prior_ratings = _play_tournaments(
            table, jobs, job_indexes, pair_codes, is_claimed, employer_weights, is_literal
        )
        return SkillTournaments(job_indexes, skills, importances, prior_ratings, is_claimed)

    def build_profiles(self, worker_count: int) -> SkillProfiles:
        """Return the ratings grouped by worker, as a copy that later jobs do not change."""
        offsets = np.zeros(worker_count + 2, np.int64)
        return SkillProfiles(*_group_by_worker(self.pairs.records, self.ratings.rows, offsets))


def compute_weighted_means(values: np.ndarray, weights: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return the weighted mean of each group's values, or NaN for an empty group.

    Negative weights count as 0. A group whose weights are all 0 gets equal weights.

    >>> compute_weighted_means(np.array([17, -15]), np.array([3, 1]), np.array([0, 0]), 1).tolist()
    [9.0]
    """
    weights = np.maximum(weights, 0.0)
    weights = np.where(np.bincount(groups, weights, group_count)[groups] > 0, weights, 1.0)
    weight_sums = np.bincount(groups, weights, group_count)
    return np.bincount(groups, weights * values, group_count) / np.where(weight_sums > 0, weight_sums, np.nan)


@compile_kernel
def _list_tournaments(
    jobs: ResolvedJobs, skill_lists: SkillListIndex
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each tournament's job index and skill, and each entry's pair key and whether its skill is claimed."""
    tournament_count = 0
    entry_count = 0
    for j in range(len(jobs.skill_lists)):
        skill_count = skill_lists.starts[jobs.skill_lists[j] + 1] - skill_lists.starts[jobs.skill_lists[j]]
        tournament_count += skill_count
        entry_count += skill_count * (jobs.starts[j + 1] - jobs.starts[j])
    job_indexes = np.empty(tournament_count, np.int64)
    skills = np.empty(tournament_count, np.int64)
    pair_keys = np.empty(entry_count, np.int64)
    is_claimed = np.empty(entry_count, np.bool_)

    tournament = 0
    entry = 0
    for j in range(len(jobs.skill_lists)):
        for member in range(skill_lists.starts[jobs.skill_lists[j]], skill_lists.starts[jobs.skill_lists[j] + 1]):
            skill = skill_lists.skills[member]
            job_indexes[tournament] = j
            skills[tournament] = skill
            for i in range(jobs.starts[j], jobs.starts[j + 1]):
                claimed_list = jobs.applications[i]["worker_skills"]
                pair_keys[entry] = (np.int64(jobs.applications[i]["worker"]) << 32) + skill
                is_claimed[entry] = claimed_list == 0
                for claim in range(skill_lists.starts[claimed_list], skill_lists.starts[claimed_list + 1]):
                    is_claimed[entry] |= skill_lists.skills[claim] == skill
                entry += 1
            tournament += 1
    return job_indexes, skills, pair_keys, is_claimed


@compile_kernel
def _play_tournaments(
    table: np.ndarray,
    jobs: ResolvedJobs,
    job_indexes: np.ndarray,
    pair_codes: np.ndarray,
    is_claimed: np.ndarray,
    employer_weights: np.ndarray,
    is_literal: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Update the ratings in `table`. Return each tournament's importance, and each entry's prior rating."""
    importances = np.empty(len(job_indexes))
    prior_ratings = np.empty(len(pair_codes))
    capacity = len(jobs.applications)
    levels = np.empty(capacity, np.int64)
    player_pairs = np.empty(capacity, np.int64)
    ratings = np.empty(capacity)
    strengths = np.empty(capacity)
    surprises = np.empty(capacity)
    entry = 0
    for tournament in range(len(job_indexes)):
        job = job_indexes[tournament]
        player_count = 0
        for i in range(jobs.starts[job], jobs.starts[job + 1]):
            prior_ratings[entry] = table[pair_codes[entry]]["rating"] if pair_codes[entry] >= 0 else INITIAL_RATING
            if is_claimed[entry]:
                levels[player_count] = jobs.applications[i]["action"]
                player_pairs[player_count] = pair_codes[entry]
                ratings[player_count] = prior_ratings[entry]
                player_count += 1
            entry += 1
        importances[tournament] = play_tournament(levels[:player_count], ratings[:player_count], strengths, surprises)
        step_size = compute_k_factor(player_count, is_literal) * employer_weights[job]
        for i in range(player_count):
            table[player_pairs[i]]["rating"] += step_size * surprises[i]
            table[player_pairs[i]]["is_rated"] = True
    return importances, prior_ratings


@compile_kernel
def _group_by_worker(
    pair_keys: np.ndarray, table: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `SkillProfiles`, by a counting sort. `offsets` must be (worker count + 2) zeros."""
    for pair in range(len(table)):
        offsets[(pair_keys[pair] >> 32) + 2] += table[pair]["is_rated"]
    for worker in range(2, len(offsets)):
        offsets[worker] += offsets[worker - 1]
    skills = np.empty(offsets[-1], np.int64)
    ratings = np.empty(offsets[-1])
    digests = np.zeros(len(offsets) - 1)
    for pair in range(len(table)):
        if table[pair]["is_rated"]:
            worker = pair_keys[pair] >> 32
            skill = pair_keys[pair] & 0xFFFFFFFF
            rating = table[pair]["rating"]
            skills[offsets[worker + 1]] = skill
            ratings[offsets[worker + 1]] = rating
            offsets[worker + 1] += 1
            # The output emitter compares digests as floats, so they are limited to 52 bits.
            rating_hash = mix_hash(mix_hash(skill, 0), np.int64(np.rint(rating * 100))) >> 12
            digests[worker] = np.int64(digests[worker]) ^ rating_hash
    return offsets[:-1], skills, ratings, digests
