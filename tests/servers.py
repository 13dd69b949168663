"""Real HTTP servers on loopback, which can misbehave and count what they send."""

import gzip
import json
import re
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send_head(self):
        server = self.server
        server.requests.append((self.command, self.path))
        answer = server.answer(self)
        if answer == "silence":
            return time.sleep(1)
        if answer:
            status, headers = answer if isinstance(answer, tuple) else (answer, {})
            return self.reply(status, b"", headers)
        return self.serve(urlsplit(self.path))

    def serve(self, url):
        path = Path(self.translate_path(url.path))
        if path.is_file():
            return self.send_file(path)
        return super().send_head() if self.server.lists else self.send_error(404)

    def send_file(self, path):
        server, status = self.server, path.stat()
        start, stop, headers = 0, status.st_size, {"ETag": f'"{status.st_mtime_ns}"'}
        wanted = server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if wanted:
            start = int(wanted[1])
            stop = min(int(wanted[2]) + 1, start + server.longest_range, stop)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
        if self.command == "HEAD":
            return self.reply(200, b"", {**headers, "Content-Length": status.st_size})
        with path.open("rb") as file:
            if server.compresses(self):  # Then ranges count the compressed bytes.
                data = gzip.compress(file.read())[start : stop if wanted else None]
                headers["Content-Encoding"] = "gzip"
            else:
                file.seek(start)
                data = file.read(stop - start)
        with server.counting:
            server.sent += len(data)
        return self.reply(206 if wanted else 200, data, headers)

    def reply(self, status, data, headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data * (self.command != "HEAD"))

    def send_json(self, value, status=200):
        self.reply(status, json.dumps(value).encode(), {"Content-Type": "application/json"})


class Hub(Handler):
    """The folder as the Hugging Face dataset `lab/clips`."""

    def serve(self, url):
        root, path = Path(self.directory), unquote(url.path)
        if found := re.fullmatch("/datasets/lab/clips/resolve/main/(.+)", path):
            return self.send_file(root / found[1])
        if not (found := re.fullmatch("/api/datasets/lab/clips/tree/main/?(.*)", path)):
            return self.send_json({"id": "lab/clips", "sha": "0" * 40})
        if not (root / found[1]).is_dir():
            return self.reply(404, b"", {"X-Error-Code": "EntryNotFound"})
        is_deep = "recursive=true" in url.query.lower()
        entries = [
            {
                "type": "directory" if x.is_dir() else "file",
                "path": x.relative_to(root).as_posix(),
                "size": x.stat().st_size,
                "oid": str(x.stat().st_mtime_ns),
            }
            for x in (root / found[1]).glob("**/*" if is_deep else "*")
        ]
        return self.send_json(entries)


class CloudStorage(Handler):
    """The folder's files as the Google Cloud Storage bucket `bucket`."""

    def serve(self, url):
        path = Path(self.directory, unquote(url.path.partition("/o/")[2]))
        generation = str(path.stat().st_mtime_ns) if path.is_file() else None
        if not generation or parse_qs(url.query).get("generation", [generation]) != [generation]:
            return self.send_json({"error": {"code": 404, "message": "No such object"}}, 404)
        if "alt=media" in url.query:
            return self.send_file(path)
        facts = {"name": path.name, "bucket": "bucket", "size": str(path.stat().st_size)}
        return self.send_json({**facts, "generation": generation, "etag": generation})


class WebServer(ThreadingHTTPServer):
    """`answer(handler)` may give a status to fail with, a status and headers, or "silence"."""

    request_queue_size = 64

    def __init__(self, folder, handler=Handler):
        super().__init__(("127.0.0.1", 0), partial(handler, directory=folder))
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ranges, self.lists, self.longest_range = True, True, 2**40
        self.answer = self.compresses = lambda handler: None
        self.requests, self.sent, self.counting = [], 0, threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *arguments):
        """Clients hang up early, on purpose."""

    def stop(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *exception):
        self.stop()
