"""Files that a user names as outputs. None is written over unless medkin wrote it for the same purpose."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from medkin.errors import UserError
from medkin.user import digest, state_folder


@dataclass
class OutputFile:
    """Made before the work starts, so that a refusal costs nothing.

    Args:
        purpose: What the file holds, as in "predictions".
        others: The command's inputs and other outputs.
    """

    path: Path
    purpose: str
    others: Iterable[str | Path | None] = ()

    def __post_init__(self) -> None:
        self.path = Path(self.path).expanduser()
        if self.path.resolve() in {Path(other).expanduser().resolve() for other in self.others if other}:
            raise UserError(f"This command already uses {self.path}. Give the {self.purpose} another name.")
        self.require_free()

    @property
    def receipt(self) -> Path:
        """Remembers what medkin last wrote at this path."""
        return state_folder() / "outputs" / digest(str(self.path.resolve()))

    def contents(self) -> str:
        with self.path.open("rb") as file:
            return digest(self.purpose, hashlib.file_digest(file, "sha256").hexdigest())

    def require_free(self) -> None:
        path = self.path
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            return
        if not (path.is_file() and self.receipt.exists() and self.receipt.read_text() == self.contents()):
            raise UserError(
                f"{path} exists, and is not the {self.purpose} as medkin wrote it, so it is left alone. "
                "Choose another name, or delete it."
            )

    def write[T](self, save: Callable[[Path], T]) -> T:
        self.require_free()
        result = save(self.path)
        # Without a receipt the file only counts as the user's, which is the safe side.
        with suppress(OSError):
            self.receipt.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.receipt.write_text(self.contents())
        return result


def output_if(path: str | Path | None, purpose: str, others: Iterable[str | Path | None] = ()) -> OutputFile | None:
    return OutputFile(Path(path), purpose, others) if path else None
