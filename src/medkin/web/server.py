"""Listening on a port, and answering until told to stop."""

import errno
import ipaddress
import socket

import uvicorn

from medkin.errors import UserError
from medkin.web.app import make_app
from medkin.web.archive import LiveArchive
from medkin.web.guard import Guard

LOOPBACK = "127.0.0.1"


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise UserError(f"--port cannot be {port}. Give one from 1 to 65535, or 0 for any that is free.")
    if not host.strip():
        raise UserError("--host is empty. Give one of this machine's addresses, or leave it out.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise UserError(f"Port {port} is in use. Give another --port, or 0 for any that is free.") from error
        raise UserError(f"Cannot listen on --host {host} and --port {port}: {error}.") from error
    # Without this, an answer's body waits 40 ms for the browser to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server:
    """The page for one index. `link` admits its holder, once `run` is called."""

    def __init__(self, archive: LiveArchive, listener: socket.socket, host: str = LOOPBACK) -> None:
        address, port = listener.getsockname()[:2]
        self.listener, self.exposed = listener, not ipaddress.ip_address(address).is_loopback
        if ipaddress.ip_address(address).is_unspecified:
            host = socket.gethostname()
        guard = Guard(make_app(archive), [host], self.exposed)
        self.link = f"http://{f'[{host}]' if ':' in host else host}:{port}/?token={guard.token}"
        config = uvicorn.Config(
            guard,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,  # Addresses hold ids, and ids name patients.
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=120,
            timeout_graceful_shutdown=2,
        )
        self.uvicorn = uvicorn.Server(config)

    def run(self) -> None:
        self.uvicorn.run([self.listener])

    def stop(self) -> None:
        self.uvicorn.should_exit = True
