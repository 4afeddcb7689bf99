"""Files that appear whole or not at all."""

import errno
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4


def _create_like(scratch: Path, old: os.stat_result) -> None:
    """Give the scratch file the old one's owner and mode before it holds anything."""
    scratch.touch(mode=0o600)
    with suppress(PermissionError):  # only root may give a file away
        os.chown(scratch, old.st_uid, old.st_gid)
    scratch.chmod(stat.S_IMODE(old.st_mode))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to. The file at `path`, or behind its link, is replaced only if the block succeeds.

    A pipe or a device is written directly. Errors name `path`.
    """
    target = Path(os.path.realpath(path))
    scratch = target.parent / f".{uuid4().hex}{path.suffix}"
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    try:
        if old and stat.S_ISDIR(old.st_mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if old and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if old and not stat.S_ISREG(old.st_mode):
            yield path
            return
        if old:
            _create_like(scratch, old)
        yield scratch
        os.replace(scratch, target)
    except OSError as error:
        if error.errno and error.filename in (None, scratch, str(scratch)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):  # it is gone, or was never made
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
