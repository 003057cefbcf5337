"""The protected-attribute policy of every model that reads features. docs/fairness.md describes it."""
