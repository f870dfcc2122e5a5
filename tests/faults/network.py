"""A node without a network."""

import socket
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def cut_off():
    """Yields the addresses that this process then asks for. It reaches none."""
    attempts = []

    def refuse(*address):
        attempts.append(address)
        raise OSError("Network is unreachable")

    with patch.object(socket, "getaddrinfo", refuse), patch.object(socket.socket, "connect", refuse):
        yield attempts
