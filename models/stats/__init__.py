"""Statistics that several domains share: confidence intervals, ranking metrics, top-k selection and rounding."""
