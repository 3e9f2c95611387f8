"""What medkin keeps for one user on one machine: the cache's place, and a key that marks their own records."""

import hashlib
import hmac
import json
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock


def digest(*values: Any) -> str:
    """A short hash of plain values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def cache_folder(chosen: str | None) -> Path:
    """The usual one is made for this user's eyes alone, as it holds pixels. A chosen one may be a team's."""
    if chosen := chosen or os.environ.get("MEDKIN_CACHE"):
        return Path(chosen).expanduser().resolve()
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "medkin").expanduser().resolve()
    with suppress(OSError):  # Using the cache says what is wrong.
        usual.mkdir(0o700, parents=True, exist_ok=True)
    return usual


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "medkin"


def sign(values: dict[str, Any]) -> dict[str, Any]:
    """`values` with a signature that only this user can make. With nowhere to keep a key, they stay unsigned."""
    make_key()
    return {"values": values, "signature": _signature(values)}


def make_key() -> None:
    key = state_folder() / "key"
    with suppress(OSError):
        key.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(key.with_suffix(".lock")):
            if not (key.exists() and key.stat().st_size):
                key.touch(0o600)
                key.write_bytes(secrets.token_bytes(32))


def if_own(signed: Any) -> dict[str, Any] | None:
    """The values, if this user signed them and nobody has changed them since."""
    if isinstance(signed, dict) and signed.get("signature") and signed["signature"] == _signature(signed.get("values")):
        return signed["values"]
    return None


def private_digests(texts: Iterable[str]) -> list[str]:
    """Digests that only this user can make, so that nobody else can test a guess. With no key there are none."""
    key = _key()
    return [hmac.digest(key, text.encode(errors="replace"), "sha256")[:12].hex() for text in texts] if key else []


def _key() -> bytes:
    try:
        return (state_folder() / "key").read_bytes()
    except OSError:
        return b""


def _signature(values: Any) -> str | None:
    return hmac.new(key, digest(values).encode(), "sha256").hexdigest() if (key := _key()) else None
