"""How every command ends: one message and an exit code, never a traceback for a user's mistake."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bsde_rl.errors import InputError

NOT_OK, BAD_INPUT, INTERRUPTED = 1, 2, 130


@contextmanager
def clear_errors() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        sys.stdout = None  # the reader has gone, so there is nothing to flush at exit
        sys.exit(NOT_OK)
    except (InputError, OSError) as error:
        cause = f"cannot use {error.filename}: {error.strerror}." if getattr(error, "filename", None) else error  # type: ignore[union-attr]
        print(f"Error: {cause}", file=sys.stderr)
        sys.exit(BAD_INPUT)
