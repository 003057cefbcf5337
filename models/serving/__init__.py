"""The serving domain: choose which item to show to a user, with the schemes of the SAMSI report's working group 1.

`placement` holds one placement's model, and `library` the public `Serving` class. `bayes_scheme`, `literal_scheme` and
`logit` score candidates, from the user features that pass `screening`. `replay` and `evaluation` estimate each scheme's
click rate from a log.
"""
