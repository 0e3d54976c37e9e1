import json
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Posted = namedtuple("Posted", "path headers body status")


class Receiver:
    """An HTTP server on loopback that stands for a chat service or a webhook's receiver."""

    def __init__(self):
        self.posts = []
        self.status = 200
        # While this is clear, a message to a path that starts with /silent gets no answer.
        self.answering = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = self.rfile.read(int(self.headers["Content-Length"])), receiver.status
                receiver.posts.append(Posted(self.path, dict(self.headers), body, status))
                if self.path.startswith("/silent"):
                    receiver.answering.wait(120)
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def taken(self, path):
        return [json.loads(post.body) for post in self.posts if (post.path, post.status) == (path, 200)]

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
