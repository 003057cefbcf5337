"""How events stop counting: erasure, expiry from the window, and retention on disk during the grace period."""
