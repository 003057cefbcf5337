"""Weighted HITS scores (`scores`), audience rules (`segments`) and their backtest (`evaluation`) for ad events."""
