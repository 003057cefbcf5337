"""The terminal reports of `audit`."""
