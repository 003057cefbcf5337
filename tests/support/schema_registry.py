"""A mock Confluent schema registry on loopback, and builders for Avro schemas and records."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro


class MockSchemaRegistry(ThreadingHTTPServer):
    """Serves the JSON bodies in `routes` inside a `with` block."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RegistryRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes = {}
        self.requested_paths = []
        self.forced_response = None  # If set, this (status, body) is the response to every request.
        self.expected_authorization = None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register_schema(self, schema, **response_fields):
        """Assign the next id to `schema`, and return the five-byte header of its records."""
        schema_id = len(self.routes) + 1
        self.routes[f"/schemas/ids/{schema_id}"] = {"schema": json.dumps(schema), **response_fields}
        return schema_id.to_bytes(5)

    def build_response(self, path, authorization):
        self.requested_paths.append(path)
        if self.forced_response:
            return self.forced_response
        if authorization != self.expected_authorization:
            return 401, {"error_code": 401}
        return (200, self.routes[path]) if path in self.routes else (404, {"error_code": 40403})


class _RegistryRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.build_response(self.path, self.headers["Authorization"])
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def make_record_schema(name, **field_types):
    fields = [{"name": field_name, "type": field_type} for field_name, field_type in field_types.items()]
    return {"type": "record", "name": name, "fields": fields}


def encode_avro(schema, record):
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, schema, record)
    return buffer.getvalue()
