"""Runs a command for each TCP connection, which it gets as its standard input.

Usage: listen.py ADDRESS PORT COMMAND...
"""

import socket
import subprocess
import sys

listener = socket.create_server((sys.argv[1], int(sys.argv[2])))
servers = []
while True:
    with listener.accept()[0] as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        servers.append(subprocess.Popen(sys.argv[3:], stdin=client.fileno()))
