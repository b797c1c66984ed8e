"""A stand-in for the Hugging Face hub, and a SOCKS proxy in front of it. Both are on loopback."""

import hashlib
import select
import socket
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, ThreadingTCPServer

WEIGHTS = bytes(range(256)) * 400
CHECKSUM = hashlib.sha256(WEIGHTS).hexdigest()


@contextmanager
def serving(server):
    server.url = f"127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


class Hub(ThreadingHTTPServer):
    token = None
    busy_answers = 0
    file_status = 200
    torn_files = 0
    downloads = 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubAnswer)


class HubAnswer(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._answer(200)

    def do_GET(self):
        hub = self.server
        if self._answer(hub.file_status):
            hub.downloads += 1
            content = bytes(len(WEIGHTS)) if hub.downloads <= hub.torn_files else WEIGHTS
            self.wfile.write(content[:1000])
            # Long enough for a second download to overlap this one.
            time.sleep(0.3)
            self.wfile.write(content[1000:])

    def _answer(self, status):
        hub = self.server
        if "/resolve/" not in self.path:
            status = 404
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            status = 401
        elif hub.busy_answers:
            hub.busy_answers, status = hub.busy_answers - 1, 429
        self.send_response(status)
        if status == 200:
            self.send_header("X-Repo-Commit", self.path.split("/")[-2])
            self.send_header("ETag", CHECKSUM)
        self.send_header("Content-Length", len(WEIGHTS) if status == 200 else 0)
        self.end_headers()
        return status == 200

    def log_message(self, *_):
        pass


class Proxy(ThreadingTCPServer):
    """Whatever address is asked for, it connects to the hub."""

    daemon_threads = True
    connections = 0

    def __init__(self, hub):
        super().__init__(("127.0.0.1", 0), ProxyAnswer)
        self.hub = hub


class ProxyAnswer(StreamRequestHandler):
    def handle(self):
        client = self.request
        client.recv(300)
        client.sendall(b"\x05\x00")
        client.recv(300)
        client.sendall(b"\x05\x00\x00\x01" + bytes(6))
        self.server.connections += 1
        with socket.create_connection(self.server.hub.server_address) as hub:
            while data := (ready := select.select([client, hub], [], [])[0][0]).recv(65536):
                (hub if ready is client else client).sendall(data)
