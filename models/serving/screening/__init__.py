"""Applies the protected-attribute policy to the users' feature profiles, before any model of a placement reads them."""
