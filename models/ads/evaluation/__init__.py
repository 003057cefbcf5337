"""The backtest of the audience rules, and its report."""
