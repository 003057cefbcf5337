"""Serves the web routes inside the test's own process, without a socket."""

import asyncio
import json
from contextlib import contextmanager

import httpx

from marketrank.streams.domains import get_route_installers
from marketrank.streams.engine.embedded_runtime import open_store
from marketrank.streams.web.app import create_web_app

from support.embedded import create_runtime


class InProcessServer:
    """An embedded runtime behind its routes. No timer runs, so outputs are exact only after `settle_outputs`."""

    def __init__(self, runtime, loop_runner):
        self._runtime = runtime
        self._loop_runner = loop_runner
        transport = _BlockingAsgiTransport(create_web_app(runtime, get_route_installers()), loop_runner)
        self.http = httpx.Client(transport=transport, base_url="http://127.0.0.1", trust_env=False)

    def load_shards(self):
        self._loop_runner.run(self._runtime.load_shards())

    def post_events(self, topic, events):
        return self.http.post(f"/v1/events/{topic}", content="\n".join(map(json.dumps, events)))

    def settle_outputs(self):
        """Run a refresh and a retraining of every changed scope."""
        self._loop_runner.run(self._runtime.settle_outputs(lambda: None, lambda: None))

    def list_published_records(self, output_name):
        """Return the output's records from the store, without going through a route."""
        return [json.loads(line) for line in self._runtime.scan_output_records(output_name)]


class _BlockingAsgiTransport(httpx.BaseTransport):
    def __init__(self, app, loop_runner):
        self._transport = httpx.ASGITransport(app)
        self._loop_runner = loop_runner

    def handle_request(self, request):
        return self._loop_runner.run(self._send_request(request))

    async def _send_request(self, request):
        response = await self._transport.handle_async_request(request)
        return httpx.Response(response.status_code, headers=response.headers, content=await response.aread())


@contextmanager
def open_in_process_server(state_directory, *assignments, events_by_topic=None, is_restored=True):
    """Yield an `InProcessServer` on which `events_by_topic` are posted and settled.

    If `is_restored` is false, its shards are not loaded, as in a process that is still starting.
    """
    with open_store(state_directory) as store, asyncio.Runner() as loop_runner:
        server = InProcessServer(create_runtime(store, *assignments), loop_runner)
        if is_restored:
            server.load_shards()
        if events_by_topic:
            for topic, events in events_by_topic.items():
                assert server.post_events(topic, events).json()["refused"] == 0
            server.settle_outputs()
        yield server
