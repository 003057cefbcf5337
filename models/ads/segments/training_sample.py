"""The weighted sample of pairs that a scope's rules are learned from, with encoded features."""

from typing import NamedTuple

import numpy as np

from .feature_encoding import FeatureEncoding
from .pair_dataset import PairDataset

MAX_ROWS_PER_LABEL = 30_000


class EncodedFeature(NamedTuple):
    """An encoding, and the code of each row of the sample."""

    encoding: FeatureEncoding
    codes: np.ndarray


class SegmentTrainingSample(NamedTuple):
    """`weights` are inverse sampling rates. `features` and `reputation_features` omit constant features."""

    dataset: PairDataset
    weights: np.ndarray
    features: list[EncodedFeature]
    reputation_features: list[EncodedFeature]

    @classmethod
    def from_dataset(cls, dataset: PairDataset) -> SegmentTrainingSample:
        """Sample the labelled pairs outside the holdout. Rows are selected by hash, so event order has no effect."""
        context = dataset.context
        is_training = dataset.is_training
        strata = [(is_training & (dataset.labels == label)).nonzero()[0] for label in (False, True)]
        selected = [indices[dataset.rows["sample_hash"][indices].argsort()[:MAX_ROWS_PER_LABEL]] for indices in strata]
        sampled = dataset.select_rows(np.sort(np.concatenate(selected)))
        label_weights = np.array([max(1.0, len(indices) / MAX_ROWS_PER_LABEL) for indices in strata])
        weights = label_weights[sampled.labels.astype(np.int64)]

        features: list[EncodedFeature] = []
        for name, fit_encodings in context.encoders.items():
            column = sampled.get_column(name)
            for encoding in fit_encodings(name, column, weights):
                features.append(EncodedFeature(encoding, encoding.encode_column(column)))
        usable = [feature for feature in features if np.ptp(feature.codes)]
        return cls(
            sampled,
            weights,
            [feature for feature in usable if feature.encoding.feature != context.reputation_feature],
            [feature for feature in usable if feature.encoding.feature == context.reputation_feature],
        )

    def drop_feature(self, name: str) -> SegmentTrainingSample:
        return self._replace(features=[feature for feature in self.features if feature.encoding.feature != name])
