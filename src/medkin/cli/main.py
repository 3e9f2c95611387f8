"""The command line. It imports a command's module, and so torch, only once the words have been understood."""

import atexit
import ctypes
import gc
import os
import platform
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from importlib import import_module
from typing import Any, NoReturn

from medkin.cli.usage import COMMANDS, FLAGS, SETTINGS_HELP
from medkin.commands import BESIDE_MODEL, SECTIONS, TEXT_LISTS
from medkin.errors import UserError, nearest

LIST_OPTIONS = TEXT_LISTS | {
    "model.descriptors",
    "model.backbones",
    "model.colour_backbones",
    "model.depths",
    "model.augmentation",
}
USUAL = ("--data.root", "--data.table", "--trainer.max_epochs", "--trainer.devices", "--model.lr")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # As in malloc.h.


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def boolean(word: str) -> bool:
    if word.lower() not in ("true", "false"):
        raise ArgumentTypeError(f"{word} is neither true nor false")
    return word.lower() == "true"


def make_parser(required: bool = True) -> tuple[Parser, dict[str, Any]]:
    style: dict[str, Any] = {"formatter_class": RawDescriptionHelpFormatter, "allow_abbrev": False}
    example = f"example:\n  python -m train fit {COMMANDS['fit'].example}"
    about = "medkin: train on medical images, score retrieval honestly, and find an image's nearest kin."
    parser = Parser("python -m train", description=about, epilog=example, **style)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, command in COMMANDS.items():
        epilog = f"{SETTINGS_HELP if command.settings else ''}example:\n  python -m train {name} {command.example}"
        sub = commands.add_parser(name, help=command.summary, description=command.summary, epilog=epilog, **style)
        for marked in command.all_flags:
            flag = marked.rstrip("!")
            described: dict[str, Any] = {"help": command.output} | (FLAGS.get(f"{name} {flag}") or FLAGS[flag])
            if described.get("type") is bool:
                described |= {"type": boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
            sub.add_argument(f"--{flag}", required=required and marked.endswith("!"), default=SUPPRESS, **described)
    return parser, commands.choices


def split_settings(words: list[str]) -> tuple[list[str], list[tuple[str, Any]]]:
    """Take the `--data.*`, `--model.*` and `--trainer.*` options out of the words, keeping their order."""
    others: list[str] = []
    found: list[tuple[str, list[str]]] = []
    values = others
    for word in words:
        if word.startswith("--") or word == "-h":
            name, equals, value = word[2:].partition("=")
            if name.partition(".")[0] in (*SECTIONS, *BESIDE_MODEL):
                values = [value] if equals else []
                found.append((name.replace("-", "_"), values))
                continue
            values, word = others, word[:2] + name.replace("-", "_") + equals + value
        values.append(word)
    options: list[tuple[str, Any]] = []
    for name, given in found:
        if not given or (len(given) > 1 and name not in LIST_OPTIONS):
            raise UserError(f"--{name} takes one value, and has {len(given)}. Put quotes round a value with spaces.")
        repeated = name in LIST_OPTIONS and name in dict(options) and name not in ("data.target", "model.augmentation")
        options.append((f"{name}+" if repeated else name, given if len(given) > 1 else given[0]))
    return others, options


def run_command(words: list[str]) -> int:
    printing = any(word.replace("-", "_") == "__print_config" for word in words[1:])
    parser, commands = make_parser(required=not printing)
    if not words or words[0] in ("-h", "--help"):
        parser.print_help()
        return 0
    if (name := words[0]) not in commands:
        raise UserError(f"There is no command {name}. {nearest(name, commands)}")
    command, (others, options) = COMMANDS[name], split_settings(words[1:])
    flags = [f"--{flag.rstrip('!')}" for flag in (*command.all_flags, "help")]
    typed = [word.partition("=")[0] for word in others if word.startswith("--")]
    if not command.settings:
        typed += [f"--{key}" for key, _ in options]
    if unknown := [flag for flag in typed if flag not in flags]:
        offer = nearest(unknown[0], [*flags, *USUAL] if command.settings else flags)
        raise UserError(f"`{name}` has no option {unknown[0]}. {offer}")
    arguments = vars(commands[name].parse_args(others))
    if printing:
        from medkin.commands.print_config import print_config

        given = {key: arguments[key] for key in ("config", "ckpt_path", "plugins") if key in arguments}
        print_config(options, **given, training=name in ("fit", "crossval"))
        return 0

    from medkin.slurm import requeue_on_signal

    requeue_on_signal()
    function = getattr(import_module(f"medkin.commands.{command.module or name}"), name)
    result = function(**arguments, options=options) if command.settings else function(**arguments)
    return 1 if name == "check" and result["faults"] else 0


def keep_freed_memory() -> None:
    """glibc returns each large block to the system, and faulting it in again halves a small network's speed."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((M_MMAP_THRESHOLD, 2**28), (M_TRIM_THRESHOLD, 2**30)):
            ctypes.CDLL(None).mallopt(option, size)


def skip_last_collection() -> None:
    """Triton's bindings then list their objects as leaks, after Python has ended, so nothing more is let out."""
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main(words: list[str] | None = None) -> None:
    # As `python -m` does, so that the `medkin` script finds a plug-in in the working directory too.
    sys.path.append(os.getcwd())  # noqa: PTH109
    # The imports make millions of objects that live to the end. Searching them for garbage only wastes seconds.
    gc.set_threshold(200_000)
    atexit.register(skip_last_collection)
    keep_freed_memory()
    try:
        sys.exit(run_command(sys.argv[1:] if words is None else words))
    except (UserError, OSError) as error:
        from medkin.console import printable

        print("error:", printable(" ".join(str(error).split())), file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
