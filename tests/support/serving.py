"""A web server on loopback that hands out files and records what is posted to it."""

import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.headers)
        if self.server.reply:
            return self.answer(*self.server.reply[:2], **self.server.reply[2])
        body = self.server.files.get(self.path)
        if self.path in self.server.moved:
            return self.answer(302, b"", Location=self.server.moved[self.path])
        if body is None:
            return self.answer(404, b"")
        tag = f'"{zlib.crc32(body)}"'
        headers = self.server.headers.get(self.path, {})
        same = self.headers["If-None-Match"] == tag
        self.answer(304 if same else 200, b"" if same else body, ETag=tag, **headers)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path in self.server.moved:
            return self.answer(302, b"", Location=self.server.moved[self.path])
        self.server.asked.append(self.headers)
        self.server.awake.wait()
        if self.server.reply:
            return self.answer(*self.server.reply[:2], **self.server.reply[2])
        if not self.server.down:
            self.server.posted.append((self.headers, body))
        self.server.refused += self.server.down
        self.answer(503 if self.server.down else 200, b"")

    def answer(self, status, body, **headers):
        self.server.statuses.append(status)
        self.send_response(status)
        for name, value in {"Content-Length": len(body) + self.server.withheld, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def served(files=None):
    """While `down` is set, the server refuses posts. `moved` maps paths to redirects, and
    `withheld` is how many bytes of each body it promises but does not send. `reply` is a status,
    a body and headers for every request, and posts hang unless `awake` is set."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.posted, server.down, server.refused = files or {}, [], False, 0
        server.moved, server.statuses, server.withheld = {}, [], 0
        server.asked, server.reply, server.awake = [], None, threading.Event()
        server.headers = {}  # further headers of each file
        server.awake.set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.awake.set()
            server.shutdown()
