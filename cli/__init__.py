"""The `marketrank` command.

`main` assembles the commands that `arguments` declares and `commands` implements. The other packages support those:
`inputs` reads event files, `outputs` writes files safely, `notices` prints warnings, and `reports` presents backtests.
"""
