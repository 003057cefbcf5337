"""Presents the backtests of `evaluate`.

Each domain has three modules: `*_terminal` prints tables, `*_html` builds the plots for its template in `templates/`,
and `*_wording` has the text that both use.
"""
