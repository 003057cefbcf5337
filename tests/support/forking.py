"""Starts the `marketrank` command by forking a process that has already imported it.

A new interpreter spends over a second on imports and on loading kernels, and the tests run hundreds of commands. A
forked command is still a process of its own, with its own signals, locks, exit status and standard streams.
"""

import multiprocessing
import os
import subprocess
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["support.preload"])


class ForkedCommand:
    """A running command, with the part of `subprocess.Popen`'s interface that the tests use.

    Its standard streams are files. `stdout_path` and `stderr_path` may be the same file.
    """

    def __init__(self, arguments, stdout_path, stderr_path, stdin_path=os.devnull, cwd=None, env=None):
        self.args = [str(argument) for argument in arguments]
        environment = dict(os.environ if env is None else env)
        paths = (stdin_path, stdout_path, stderr_path)
        self._process = _CONTEXT.Process(target=_run_main, args=(self.args, paths, cwd, environment), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, signal_number):
        if self.returncode is None:
            os.kill(self.pid, signal_number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run_main(arguments, stream_paths, cwd, environment):
    for descriptor, path in enumerate(stream_paths):
        opened_descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT if descriptor else os.O_RDONLY)
        os.dup2(opened_descriptor, descriptor)
    # multiprocessing has closed the original `sys.stdin`.
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    if cwd:
        os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["marketrank", *arguments]

    from marketrank.cli.main import main

    main()
