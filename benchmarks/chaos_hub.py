"""A stand-in for the Hugging Face hub, on loopback. It sends the real weights slowly, for a kill to fall on."""

import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cnntune.runtime.weights import fetch
from cnntune.spec.backbones.catalogue import CATALOGUE

PIECES, SECONDS = 20, 2


class Hub(ThreadingHTTPServer):
    def __init__(self, names):
        super().__init__(("127.0.0.1", 0), Answer)
        self.files = {CATALOGUE[name].repository: (CATALOGUE[name], fetch(name).read_bytes()) for name in names}
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.downloads = Counter()
        self.under_way = threading.Event()
        """Set in each file's first two downloads."""
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Answer(BaseHTTPRequestHandler):
    def do_HEAD(self):
        if (found := self.server.files.get(self.path[1:].partition("/resolve/")[0])) is None:
            self.send_error(404)
            return None
        backbone, content = found
        self.send_response(200)
        for header in (
            ("X-Repo-Commit", backbone.revision),
            ("ETag", backbone.sha256),
            ("Content-Length", len(content)),
        ):
            self.send_header(*header)
        self.end_headers()
        return found

    def do_GET(self):
        if (found := self.do_HEAD()) is None:
            return
        backbone, content = found
        self.server.downloads[backbone.name] += 1
        size = -(-len(content) // PIECES)
        with suppress(ConnectionError):
            for piece in range(PIECES):
                self.wfile.write(content[piece * size : (piece + 1) * size])
                if piece == PIECES // 4 and self.server.downloads[backbone.name] <= 2:
                    self.server.under_way.set()
                time.sleep(SECONDS / PIECES)

    def log_message(self, *_):
        pass
