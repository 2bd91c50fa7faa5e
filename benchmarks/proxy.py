"""A loopback proxy that delays what clients send: `python -m benchmarks.proxy PORT TARGET MS`.

It uses threads, since event loops round a timer up to a whole millisecond.
"""

import queue
import socket
import sys
import time
from contextlib import suppress
from threading import Thread


def serve(port: int, target: int, delay: float) -> None:
    with socket.create_server(("127.0.0.1", port)) as listener:
        while True:
            client, _ = listener.accept()
            server = socket.create_connection(("127.0.0.1", target))
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            held: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
            Thread(target=_hold, args=(client, held, delay)).start()
            Thread(target=_release, args=(held, server)).start()
            Thread(target=_pass_on, args=(server, client)).start()


def _hold(source: socket.socket, held: queue.SimpleQueue, delay: float) -> None:
    with suppress(OSError):
        while chunk := source.recv(2**18):
            held.put((time.monotonic() + delay, chunk))
    held.put((0, b""))


def _release(held: queue.SimpleQueue, sink: socket.socket) -> None:
    with suppress(OSError):
        for due, chunk in iter(held.get, (0, b"")):
            time.sleep(max(0, due - time.monotonic()))
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)


def _pass_on(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(2**18):
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]) / 1000)
