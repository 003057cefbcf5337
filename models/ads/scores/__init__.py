"""Weighted HITS scores of a category's users, line items and advertisers. Start at `category_graph`."""
