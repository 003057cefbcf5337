"""Audience rules: from a category's events to the records of the `segments` output.

The pipeline is `pair_dataset`, `training_sample`, `distillation`, `segmentation` and `scope_records`, in that order.
"""
