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
class CredentialRelay:
    """A credential provider for the driver, which forwards each call to the task's provider."""

    path: str

    def __call__(self) -> Mapping[str, object]:
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(self.path)
            with client.makefile("rb") as stream:
                reply = wire.loads(stream.read(), object)
        if not isinstance(reply, dict):
            raise StorageError(f"The task can't renew its credentials: {reply}")
        return reply


@contextmanager
def serve_credentials(provider: Callable[[], Mapping[str, object]], path: str) -> Iterator[CredentialRelay]:
    """Serve the provider's credentials on a Unix socket at `path`, and yield a client for it."""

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
            yield CredentialRelay(path)
        finally:
            server.shutdown()
