"""The HTTP server of `serve` and `worker`: authentication, the generic routes and the dashboard's static files.

This package names no domain. It derives routes from each output's declaration, and a domain adds further routes
through `api.Api`.
"""
