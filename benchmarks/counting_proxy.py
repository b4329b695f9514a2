"""A loopback proxy that counts HTTP requests, bytes and rounds, and delays each request as a real store does."""

import multiprocessing
import re
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /")
# A request that arrives after one of round n was passed on belongs to round n + 1.
REQUESTS, BYTES, ROUNDS = range(3)


@contextmanager
def counting_proxy(port, delay):
    """Yields its URL and its counts. It has a process of its own, so that it never waits for a contender's GIL."""
    context = multiprocessing.get_context("spawn")
    counts, ports = context.Array("q", 3), context.SimpleQueue()
    process = context.Process(target=_serve, args=(port, delay, counts, ports), daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{ports.get()}", counts
    finally:
        process.terminate()


def _serve(port, delay, counts, ports):
    def count(place, amount):
        with counts.get_lock():
            counts[place] += amount

    def relay(source, target, is_upstream):
        buffer = memoryview(bytearray(2**18))
        with suppress(OSError):
            while size := source.recv_into(buffer):
                if not is_upstream:
                    count(BYTES, size)
                elif _REQUEST.match(buffer[:size]):
                    count(REQUESTS, 1)
                    round_ = counts[ROUNDS] + 1
                    time.sleep(delay)
                    with counts.get_lock():
                        counts[ROUNDS] = max(counts[ROUNDS], round_)
                target.sendall(buffer[:size])
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server:
                for each in (server, self.request):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=relay, args=(server, self.request, False), daemon=True).start()
                relay(self.request, server, True)

    class Proxy(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 256

    with Proxy(("127.0.0.1", 0), Handler) as proxy:
        ports.put(proxy.server_address[1])
        proxy.serve_forever()
