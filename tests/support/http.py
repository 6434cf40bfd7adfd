"""
A scriptable keep-alive HTTP server on loopback.

    with Server() as server:                        # Server(tls=True): trust server.ca_file
        server.routes["/a"] = b"text"               # or str, a dict or list (JSON), or an Answer
        server.routes["/b"] = lambda request: Answer(status=503, headers={"Retry-After": "7"})
        server.routes["/c"] = in_turn(Answer(status=500), {"state": "done"})
        get(server.url + "/a"); server.requests[-1].headers; server.connections
"""

from __future__ import annotations

import contextlib
import datetime
import ipaddress
import json
import socket
import ssl
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes


@dataclass
class Answer:
    #: Bytes, text, or anything else as JSON.
    body: Any = b""
    status: int = 200
    #: With an ETag, or else a Last-Modified, a matching conditional request gets a 304.
    headers: dict[str, str] = field(default_factory=dict)
    #: "length", "chunked", or "close" for a body that ends with the connection.
    framing: str = "length"
    #: Close the connection after this many bytes of the body.
    cut_at: int | None = None
    #: Seconds before the first byte, between the bytes of the body, and between those of the headers.
    delay: float = 0
    drip: float = 0
    drip_headers: float = 0
    #: Close the connection without a word.
    hang_up: bool = False


def in_turn(*answers: Any) -> Callable[[Request], Any]:
    """Return a route that gives each answer once, and the last one from then on."""
    left = list(answers)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]


class Server(ThreadingHTTPServer):
    def __init__(self, tls: bool = False, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.routes: dict[str, Any] = {}
        self.requests: list[Request] = []
        #: The status of each answer.
        self.statuses: list[int] = []
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.stopping = threading.Event()
        self._sockets: list[socket.socket] = []
        self._folder = tempfile.TemporaryDirectory()
        self.ca_file = str(Path(self._folder.name, "ca.pem"))
        self.tls = _tls_context(Path(self.ca_file)) if tls else None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def connections(self) -> int:
        """How many connections clients have opened."""
        return len(self._sockets)

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.tls:
            connection = self.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self._sockets.append(connection)
        return connection, address

    def drop_connections(self) -> None:
        for connection in self._sockets:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def close(self) -> None:
        self.stopping.set()
        self.shutdown()
        self.drop_connections()
        self.server_close()
        self._folder.cleanup()

    def __exit__(self, *error: object) -> None:
        self.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Server

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # Clients hang up on purpose.
            super().handle()

    def log_message(self, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        parts = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, parts.path, dict(parse_qsl(parts.query)), self.headers, sent)
        self.server.requests.append(request)
        route = self.server.routes.get(parts.path, Answer("not found", 404))
        answer = route(request) if callable(route) else route
        self._send(answer if isinstance(answer, Answer) else Answer(answer))

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _send(self, answer: Answer) -> None:
        self.server.stopping.wait(answer.delay)
        if answer.hang_up or answer.cut_at is not None or answer.framing == "close":
            self.close_connection = True
        if answer.hang_up:
            return
        body, status, headers = answer.body, answer.status, {"Date": self.date_time_string(), **answer.headers}
        if not isinstance(body, bytes | str):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **headers}
        body = body.encode() if isinstance(body, str) else body
        if status == 200 and self._not_modified(headers):
            status, body = 304, b""
        elif answer.framing == "chunked":
            headers["Transfer-Encoding"] = "chunked"
            body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
        elif answer.framing == "length":
            headers.setdefault("Content-Length", str(len(body)))
        self.server.statuses.append(status)
        lines = [f"HTTP/1.1 {status} -", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        self._write("\r\n".join(lines).encode("latin-1"), answer.drip_headers)
        if self.command != "HEAD":
            self._write(body[: answer.cut_at], answer.drip)

    def _not_modified(self, headers: dict[str, str]) -> bool:
        if "If-None-Match" in self.headers:
            return self.headers["If-None-Match"] == headers.get("ETag")
        return self.headers.get("If-Modified-Since", "no") == headers.get("Last-Modified")

    def _write(self, data: bytes, pause: float) -> None:
        for piece in (data[i : i + 1] for i in range(len(data))) if pause else [data]:
            self.wfile.write(piece)
            if pause and self.server.stopping.wait(pause):
                return


def _tls_context(file: Path) -> ssl.SSLContext:
    """Write a self-signed certificate for 127.0.0.1 to ``file``, and return a context that serves it."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=loopback"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, key_file = serialization.Encoding.PEM, file.with_name("key.pem")
    file.write_bytes(certificate.public_bytes(pem))
    key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file, key_file)
    return context
