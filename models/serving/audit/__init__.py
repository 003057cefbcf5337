"""The audit of which groups of users were shown which items."""
