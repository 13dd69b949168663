"""A real HTTP server on loopback, which can misbehave and counts what it sends."""

import re
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send_head(self):
        server = self.server
        server.requests.append((self.command, self.path))
        path = Path(self.translate_path(self.path))
        answer = server.answer(self)
        if answer == "silence":
            time.sleep(1)
            return None
        if answer or (path.is_dir() and not server.lists):
            return self.send_error(answer or 404)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (wanted and server.ranges and path.is_file()):
            server.sent += path.stat().st_size if self.command == "GET" and path.is_file() else 0
            return super().send_head()
        with path.open("rb") as file:
            file.seek(start := int(wanted[1]))
            data = file.read(int(wanted[2]) + 1 - start)
        self.send_response(206)
        self.send_header(
            "Content-Range", f"bytes {start}-{start + len(data) - 1}/{path.stat().st_size}"
        )
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        server.sent += len(data)
        self.wfile.write(data)
        return None


class WebServer(ThreadingHTTPServer):
    """`answer(handler)` may give a status to fail with, or "silence"."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ranges, self.lists, self.answer = True, True, lambda handler: None
        self.requests, self.sent = [], 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *arguments):
        """Clients hang up early, on purpose."""

    def stop(self):
        self.shutdown()
        self.server_close()
