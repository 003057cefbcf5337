"""Clients of the web routes, the dashboard and the HTML reports."""
