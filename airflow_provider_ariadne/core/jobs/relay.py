"""Lets a driver on the task's machine ask the task for fresh credentials, over a socket in a private folder."""

import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from socketserver import StreamRequestHandler, UnixStreamServer
from threading import Thread

from airflow_provider_ariadne.core.errors import StorageError
from airflow_provider_ariadne.core.jobs import wire


@dataclass(frozen=True)
class Relay:
    """A credential provider that stands for the one in the task."""

    path: str

    def __call__(self) -> Mapping[str, object]:
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(self.path)
            with line.makefile("rb") as stream:
                reply = wire.loads(stream.read(), object)
        if not isinstance(reply, dict):
            raise StorageError(f"The task can't renew its credentials: {reply}")
        return reply


@contextmanager
def relayed(provider: Callable[[], Mapping[str, object]], path: str) -> Iterator[Relay]:
    class Handler(StreamRequestHandler):
        def handle(self) -> None:
            try:
                reply = wire.dumps(provider())
            except Exception as error:
                reply = wire.dumps(str(error))
            self.wfile.write(reply.encode())

    with UnixStreamServer(path, Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Relay(path)
        finally:
            server.shutdown()
