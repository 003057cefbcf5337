"""The bid models, which estimate each bidder's value per click on a keyword, and find the keyword's price tiers.

`keyword` holds one keyword's bids and their latest fit. `auctions` groups the bids into auctions, from which `values`
and `tiers` compute their results. `library` is the public API. docs/bids.md explains the models.
"""
