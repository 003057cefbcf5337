"""Slow, direct implementations of the scoring rules, and independently calculated values, to compare results with."""
