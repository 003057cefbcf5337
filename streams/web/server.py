"""Runs a runtime, its watchdog and its HTTP server in one event loop."""

import asyncio
import logging
import signal
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from ..config.settings import SettingsError
from ..config.web_settings import WebSettings
from ..engine.runtime import Runtime
from .app import RouteInstallers, create_web_app
from .forwarding import create_ssl_context

_MAX_THREAD_COUNT = 2048
"""Threads start on demand. Each restore occupies one, and must not delay another shard's refresh."""
_GRACEFUL_SHUTDOWN_SECONDS = 10

log = logging.getLogger(__name__)


class _UvicornServer(uvicorn.Server):
    """Leaves signal handling to the caller, because uvicorn would raise a captured signal again after it stops."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    def request_shutdown(self) -> None:
        self.should_exit = True


async def run_server(runtime: Runtime, route_installers: RouteInstallers, port: int) -> None:
    """Serve `runtime` on `port` until SIGINT or SIGTERM. Port 0 selects a free port.

    Raises SettingsError if the TLS files or the address cannot be used. If the runtime or its watchdog fails, the
    server stops and that error is raised.
    """
    web_settings = runtime.settings.web
    server = _UvicornServer(_load_server_config(create_web_app(runtime, route_installers), web_settings))
    listener = _open_listener(web_settings.host, port)
    bound_port = listener.getsockname()[1]
    scheme = "https" if web_settings.cert_file else "http"
    log.info("listening on %s://%s:%d", scheme, web_settings.host, bound_port)
    runtime.address = web_settings.advertise or f"{scheme}://{_get_advertised_host(web_settings.host)}:{bound_port}"

    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(_MAX_THREAD_COUNT))
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(signal_number, server.request_shutdown)
    tasks = [
        asyncio.create_task(runtime.run_until_cancelled()),
        asyncio.create_task(runtime.watchdog.monitor_progress()),
    ]
    for task in tasks:
        task.add_done_callback(lambda _: server.request_shutdown())

    await server.serve([listener])

    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()


def _load_server_config(app: ASGIApp, settings: WebSettings) -> uvicorn.Config:
    """Return uvicorn's configuration, with the TLS files loaded. Raises SettingsError if they are unusable."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=_GRACEFUL_SHUTDOWN_SECONDS,
        ssl_certfile=settings.cert_file or None,
        ssl_keyfile=settings.key_file or None,
        ssl_keyfile_password="-",  # Without a password, OpenSSL would prompt on the terminal for an encrypted key.
    )
    try:
        if (settings.key_file or settings.ca_file) and not settings.cert_file:
            raise OSError("there is no certificate")
        config.load()
        if settings.ca_file:
            create_ssl_context(settings.ca_file)
    except OSError as error:
        raise SettingsError(
            f"web.cert_file, web.key_file and web.ca_file must be PEM, and the key have no password: {error}"
        ) from None
    return config


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise SettingsError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _get_advertised_host(listen_host: str) -> str:
    """Return the host part of the URL at which other workers reach a server that listens on `listen_host`."""
    if listen_host in ("0.0.0.0", "::"):
        return socket.getfqdn()
    return f"[{listen_host}]" if ":" in listen_host else listen_host
