"""How every command ends: one message and an exit code, never a traceback for a user's mistake."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bsde_rl.errors import InputError
from bsde_rl.runs.causes import cause_of
from bsde_rl.runs.formats import printable

NOT_OK, BAD_INPUT, INTERRUPTED = 1, 2, 130


class JobNotInTables(Exception):
    """A sweep's job failed, but its folder does not say so. Hydra raises this after the other jobs have run."""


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
        print(f"Error: {printable(cause_of(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
