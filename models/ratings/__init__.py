"""The ratings domain: predict users' ratings of items, and recommend the items above a calibrated cutoff.

`catalog` holds one catalog's model, and `library` the public `Ratings` class. `variational_fit` and `literal_fit` fit a
`factor_model`. `cutoff` calibrates the recommendations, and `evaluation` is the backtest.
"""
