"""No state of the terminal, the pipe or the display may stop a run."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast


class _Forgiving:
    """A stream that escapes what it cannot encode, and drops everything once its reader has gone."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _reader_may_go(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        with self._reader_may_go():
            self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with self._reader_may_go():
            self._stream.flush()


@contextmanager
def safe_output() -> Iterator[None]:
    os.environ["MPLBACKEND"] = "agg"  # plots go to files, and matplotlib will not load with a notebook's backend
    output, errors = (cast(TextIO, stream and _Forgiving(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(output), redirect_stderr(errors):
        try:
            yield
        finally:
            if output:  # None if the command was started with it closed
                output.flush()
