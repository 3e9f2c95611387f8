"""`serve`: a page to browse and search an index."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from medkin.console import say
from medkin.web.archive import LiveArchive
from medkin.web.searching import warm_up
from medkin.web.server import LOOPBACK, Server, listen


def serve(index: str | Path, port: int = 8765, host: str = LOOPBACK, plugins: Collection[str] = ()) -> None:
    """Print the page's link, and answer until interrupted."""
    with listen(host, port) as listener:
        archive = LiveArchive(Path(index).expanduser().absolute(), plugins)
        warm_up(archive.now())
        server = Server(archive, listener, host)
        if server.exposed:
            say(
                f"With --host {host}, other machines can connect, and nothing is encrypted: whoever can watch the "
                "network sees the link, the images and the patients' data. An SSH tunnel to the loopback is safer."
            )
        say(f"Open {server.link}")
        say(f"Whoever has this link can see every image and column in {index}. Ctrl+C stops the server.")
        with suppress(KeyboardInterrupt):
            server.run()
