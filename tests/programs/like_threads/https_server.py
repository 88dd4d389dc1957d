"""Serves HTTPS on loopback for ten minutes at most. It answers requests only 20 at a time."""

import signal
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ALL_HAVE_ASKED = threading.Barrier(20)
BODY = bytes(300_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        ALL_HAVE_ASKED.wait()
        self.send_response(200)
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write(BODY)


class Server(ThreadingHTTPServer):
    request_queue_size = 64


signal.alarm(600)
server = Server(("127.0.0.1", 0), Handler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("certificate.pem", "key.pem")
server.socket = tls.wrap_socket(
    server.socket, server_side=True, do_handshake_on_connect=False
)
print(f"listening on https://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
