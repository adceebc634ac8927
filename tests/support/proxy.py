"""A TCP proxy on loopback, for a network that drops or delays."""

import socket
import threading
import time
from contextlib import suppress

from tests.support.commands import free_port


class Proxy:
    """Forwards its own `port` to `target_port`. Set these at any time:

    - `delay`: seconds for which each chunk is held, in either direction;
    - `refusing`: new connections are closed at once;
    - `silent`: connections stay open but carry nothing until it is unset, as when packets are dropped;
    - `on_request`: called with each chunk from a client before it is forwarded, and may sleep to hold it back.
      If it returns bytes, they are forwarded instead.
    """

    def __init__(self, target_port):
        self.port = free_port()
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._sockets = set()
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()

    def mend(self):
        self.delay = 0
        self.refusing = False
        self.silent = False
        self.on_request = None

    def cut(self):
        """Close every open connection. Whatever was being held is lost."""
        for each in list(self._sockets):
            _shut(each)

    def close(self):
        _shut(self._listener)
        self._listener.close()
        self.cut()
        self.mend()

    def _accept(self):
        with suppress(OSError):  # the listener was closed
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError):  # the target is down
            if self.refusing:
                return
            with socket.create_connection(self._target) as server:
                self._sockets |= {client, server}
                responses = threading.Thread(target=self._forward, args=(server, client, False), daemon=True)
                responses.start()
                self._forward(client, server, True)
                responses.join()
                self._sockets -= {client, server}

    def _forward(self, source, sink, from_client):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while chunk := source.recv(2**20):
                if from_client and (hook := self.on_request):
                    chunk = hook(chunk) or chunk
                if delay := self.delay:
                    time.sleep(delay)
                while self.silent:
                    time.sleep(0.05)
                sink.sendall(chunk)
        _shut(source)
        _shut(sink)


def _shut(connection):
    """Unlike `close`, this wakes a thread that is blocked on the socket."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
