"""An OTLP/HTTP receiver that decodes what it is sent with the protocol's own messages."""

import gzip
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def _plain(value):
    inner = getattr(value, value.WhichOneof("value"))
    return [_plain(one) for one in inner.values] if value.HasField("array_value") else inner


def _attributes(holder):
    return {one.key: _plain(one.value) for one in holder.attributes}


def _spans(body):
    for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
        for scoped in batch.scope_spans:
            for span in scoped.spans:
                yield SimpleNamespace(
                    name=span.name,
                    id=span.span_id.hex(),
                    parent=span.parent_span_id.hex(),
                    trace=span.trace_id.hex(),
                    attributes=_attributes(span),
                    scope=scoped.scope.name,
                    resource=_attributes(batch.resource),
                )


@contextmanager
def collector(status=200):
    """With no status, it takes each request and does not answer."""
    seen, over = SimpleNamespace(spans=[], requests=[], bytes=b""), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
            seen.requests.append((self.path, self.headers))
            seen.bytes += body
            seen.spans += _spans(body)
            if status is None:
                over.wait()
                return
            self.send_response(status)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        seen.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield seen
        finally:
            over.set()
            server.shutdown()
            thread.join()
