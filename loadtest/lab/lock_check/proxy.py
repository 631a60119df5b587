"""A Redis proxy that forwards one command at a time, and lets its owner act at each command boundary."""

import selectors
import socket
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any

import hiredis

Command = list[bytes]


@contextmanager
def run_command_proxy(
    redis_port: int, before_command: Callable[[Command], None], after_command: Callable[[Command, Any], None]
) -> Iterator[int]:
    """Yield the proxy's port. `after_command` gets the reply before the client does. Both may block."""

    def relay_connection(client: socket.socket, *_arguments: object) -> Any:
        requests, replies = (hiredis.Reader(notEnoughData=...) for _ in range(2))
        queue: deque[Command] = deque()
        in_flight: Command | None = None
        with (
            suppress(OSError, hiredis.ProtocolError),
            socket.create_connection(("127.0.0.1", redis_port)) as server,
            selectors.DefaultSelector() as selector,
        ):
            for connection in (client, server):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(connection, selectors.EVENT_READ, connection)
            while True:
                source = selector.select()[0][0].data
                if not (data := source.recv(65536)):
                    return
                if source is client:
                    requests.feed(data)
                    queue.extend(iter(requests.gets, ...))
                else:
                    replies.feed(data)
                    for reply in iter(replies.gets, ...):
                        if in_flight:  # Otherwise the reply is a Pub/Sub message.
                            after_command(in_flight, reply)
                        in_flight = None
                    client.sendall(data)
                if queue and not in_flight:  # A pipeline is not atomic, so it is split into its commands.
                    before_command(in_flight := queue.popleft())
                    server.sendall(hiredis.pack_command(tuple(in_flight)))  # type: ignore[arg-type]

    with ThreadingTCPServer(("127.0.0.1", 0), relay_connection) as proxy:
        proxy.daemon_threads = True
        Thread(target=proxy.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()
