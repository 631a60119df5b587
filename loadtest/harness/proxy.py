"""A fault-injecting TCP proxy between a client and a loopback server."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

RequestPredicate = Callable[[bytes], bool]


class Proxy:
    """If `lose_reply_if(request)` is true, forward the request and disconnect at its reply."""

    def __init__(self, listener: socket.socket, server_port: int) -> None:
        self.port: int = listener.getsockname()[1]
        self.lose_reply_if: RequestPredicate = lambda request: False
        self.replies_lost = 0
        self.refusing = False  # While set, new connections are closed at once.
        self._listener = listener
        self._server_port = server_port
        self._forwarding = threading.Event()
        self._forwarding.set()
        self._sockets: set[socket.socket] = set()
        self._closed = False

    def lose_next_reply(self, to: bytes = b"") -> None:
        """Lose the reply to the next request that contains these bytes."""
        once = threading.Lock()
        self.lose_reply_if = lambda request: to in request and once.acquire(blocking=False)

    def close_connections(self) -> None:
        """Close all open connections."""
        _shut_down_sockets(*self._sockets.copy())

    @contextmanager
    def pause_forwarding(self) -> Iterator[None]:
        """Accept and keep connections, but forward no data until the block exits."""
        self._forwarding.clear()
        try:
            yield
        finally:
            self._forwarding.set()

    @contextmanager
    def refuse_connections(self) -> Iterator[None]:
        """Close all connections, and each new one, until the block exits."""
        self.refusing = True
        self.close_connections()
        try:
            yield
        finally:
            self.refusing = False

    def accept_connections(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay_connection, args=(client,), daemon=True).start()
                if self._closed:
                    return

    def close(self) -> None:
        self._closed = self.refusing = True
        self.close_connections()
        socket.create_connection(("127.0.0.1", self.port)).close()  # Unblocks accept(); close() would not.

    def _relay_connection(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._server_port)) as server:
            self._sockets.update((client, server))
            drop_reply = threading.Event()
            if not self.refusing:
                replies = threading.Thread(
                    target=self._forward_data, args=(server, client, drop_reply, True), daemon=True
                )
                replies.start()
                self._forward_data(client, server, drop_reply, False)
                replies.join()
            self._sockets.difference_update((client, server))

    def _forward_data(
        self, source: socket.socket, sink: socket.socket, drop_reply: threading.Event, replies: bool
    ) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self._forwarding.wait()
                if replies and drop_reply.is_set():
                    self.replies_lost += 1
                    break
                if not replies and self.lose_reply_if(data):
                    drop_reply.set()
                sink.sendall(data)
        _shut_down_sockets(source, sink)


@contextmanager
def run_proxy(port: int) -> Iterator[Proxy]:
    """Run a proxy for the loopback `port` until the block exits."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        proxy = Proxy(listener, port)
        accept_thread = threading.Thread(target=proxy.accept_connections, daemon=True)
        accept_thread.start()
        try:
            yield proxy
        finally:
            proxy.close()
            accept_thread.join()


def _shut_down_sockets(*sockets: socket.socket) -> None:
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
