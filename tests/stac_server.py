"""A STAC API on loopback, with range requests, expiring tokens, and faults on demand."""

import json
import re
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import shapely

_CONFORMS = [f"https://api.stacspec.org/v1.0.0/{part}" for part in ("core", "item-search")]
PAGE = 2


class Catalogue(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.items, self.requests = [], []
        self.fault = lambda path, start: None
        """Returns a status to answer with, or "cut" to hang up halfway."""
        self.reads_per_token, self.tokens, self.reads = None, 0, 0

    def handle_error(self, request, address):
        """Clients hang up."""

    def file_requests(self):
        return [path for path in self.requests if path.startswith("/files/")]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _send(self, status, body=b"", cut=False, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection = cut

    def do_GET(self):
        server, (_, _, path, query, _) = self.server, urlsplit(self.path)
        server.requests.append(path)
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        fault = server.fault(path, int(span[1]) if span else 0)
        if isinstance(fault, int):
            return self._send(fault)
        if path == "/":
            links = [
                {"rel": "search", "href": f"{server.url}/search", "type": "application/geo+json"}
            ]
            root = {"type": "Catalog", "id": "test", "description": "test", "stac_version": "1.0.0"}
            return self._send(200, root | {"conformsTo": _CONFORMS, "links": links})
        if path.startswith("/token/"):
            server.tokens, server.reads = server.tokens + 1, 0
            expiry = datetime.now(UTC) + timedelta(hours=1)
            return self._send(
                200, {"token": f"sig=SECRET{server.tokens}", "msft:expiry": f"{expiry:%FT%TZ}"}
            )
        if server.reads_per_token:
            server.reads += 1
            if query != f"sig=SECRET{server.tokens}" or server.reads > server.reads_per_token:
                return self._send(403)
        file = server.folder / path.removeprefix("/files/")
        if not file.is_file():
            return self._send(404)
        content = file.read_bytes()
        if not span:
            return self._send(200, content, **{"Accept-Ranges": "bytes"})
        start, end = int(span[1]), min(int(span[2]), len(content) - 1)
        where = {"Content-Range": f"bytes {start}-{end}/{len(content)}"}
        return self._send(206, content[start : end + 1], fault == "cut", **where)

    def do_HEAD(self):
        self.do_GET()

    def do_POST(self):
        """Like Earth Search, it links to a next page even from the last that holds anything."""
        server = self.server
        server.requests.append(self.path)
        query = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if status := server.fault(self.path, query.get("next", 0)):
            return self._send(status)
        first, last = query["datetime"].split("/")
        found = [
            item
            for item in server.items
            if item["collection"] in query["collections"]
            and first[:19] <= item["properties"]["datetime"][:19] <= last[:19]
            and shapely.box(*query["bbox"]).intersects(shapely.geometry.shape(item["geometry"]))
        ]
        start = query.get("next", 0)
        page, further = found[start : start + PAGE], query | {"next": start + PAGE}
        links = [{"rel": "next", "method": "POST", "href": f"{server.url}/search", "body": further}]
        return self._send(
            200, {"type": "FeatureCollection", "features": page, "links": links * bool(page)}
        )


@contextmanager
def serving(folder):
    with Catalogue(folder) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
