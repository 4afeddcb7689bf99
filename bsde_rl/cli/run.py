"""One request, run into one folder."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from bsde_rl.cli import display
from bsde_rl.cli.exits import JobNotInTables
from bsde_rl.cli.request import Request, load_solver
from bsde_rl.errors import InputError
from bsde_rl.files.atomic import write_text
from bsde_rl.history import Event
from bsde_rl.runs import reuse
from bsde_rl.runs.causes import cause_of
from bsde_rl.runs.folder import (
    CHECKPOINT_FILE,
    CONFIG_FILE,
    claim,
    clear_attempt,
    copy_file,
    discard_rerun,
    holds_work,
    workplace,
)
from bsde_rl.runs.inputs import digest, watching
from bsde_rl.runs.record import JOB_FILE, RESULT_FILE, Record, failed_record, read_record, write_record


class Run:
    def __init__(self, config: DictConfig, swept: set[str]) -> None:
        hydra = HydraConfig.get()
        self.request, self.swept, self.sweeping = Request(config), swept, hydra.mode == RunMode.MULTIRUN
        self.job = self.request.job
        self.folder = Path(hydra.sweep.dir) / self.request.folder_name if self.sweeping else Path(hydra.run.dir)
        self.place: Path | None = None  # where this run works, once it has begun
        self.events: list[Event] = []
        self.failure_is_in_folder = False

    def alone(self) -> Record:
        try:
            record, _ = self._execute()
        except OSError as error:
            raise InputError(f"Writing to {self.folder} failed: {cause_of(error)}") from error
        display.show_result(record, self.folder)
        if record["value"] is None and self.place != self.folder:
            display.say("The earlier result in that folder is kept.")
        return record

    def in_sweep(self) -> None:
        """Whatever goes wrong with this job, the others go on."""
        try:
            record, skipped = self._execute()
        except Exception as error:
            display.show_job(failed_record(self.job, cause_of(error)), skipped=False)
            if not self.failure_is_in_folder:
                raise JobNotInTables from None
        else:
            display.show_job(record, skipped)
            if record["value"] is None and self.place != self.folder:
                raise JobNotInTables

    def _execute(self) -> tuple[Record, bool]:
        """The outcome, and whether it is an earlier run's."""
        load_solver()  # before the watch, which must not take our libraries for the user's
        with claim(self.folder), watching(self.request.plain) as watch:
            self.job["files"], earlier = watch.files, read_record(self.folder)
            with self._recording_failure():
                self.request.build()
            self.job["fingerprint"] = digest([self.job[key] for key in ("fingerprint", "code", "files")])
            if earlier is not None and self.sweeping and reuse.is_done(earlier, self.job):
                discard_rerun(self.folder)
                return earlier, True
            if earlier and not self.sweeping and holds_work(self.folder) and not reuse.is_repeat(earlier, self.job):
                raise InputError(
                    f"{self.folder} holds a run with other settings or files. Choose another hydra.run.dir."
                )
            return self._solve(), False

    def _begin(self) -> Path:
        place = workplace(self.folder)
        resuming = reuse.can_resume(place, self.job)
        clear_attempt(place, keep_checkpoint=resuming)
        write_record(place / JOB_FILE, self.job)
        write_text(place / CONFIG_FILE, self.request.as_yaml())
        if not resuming and (donors := self._donors()):
            copy_file(donors[0] / CHECKPOINT_FILE, place / CHECKPOINT_FILE)
        return place

    def _donors(self) -> list[Path]:
        """Finished runs whose checkpoint this one can go on from. Runs of a sweep over the budget stay independent."""
        if reuse.can_resume(self.folder, self.job):
            return [self.folder]
        if not self.sweeping or reuse.BUDGET_KEY in self.swept:
            return []
        return reuse.with_smaller_budgets(self.folder.parent.glob(f"{self.request.label}-*"), self.job)

    def _solve(self) -> Record:
        from bsde_rl.runs.result import write_result

        self.place = place = self._begin()
        title = "{pde}: d = {d}, N = {N}, {model}, seed {seed}".format(**self.job)
        files = self.job["files"]
        recorded = dict(files)
        with self._recording_failure(), nullcontext(None) if self.sweeping else display.progress(title) as show:

            def observe(event: Event) -> None:
                self.events.append(event)
                if recorded != files:  # a checkpoint also rests on what the user's methods have read
                    recorded.update(files)
                    write_record(place / JOB_FILE, self.job)
                if show is not None:
                    show(event)

            solution = self.request.solve(place / CHECKPOINT_FILE, observe)
        try:
            return write_result(self.folder, place, self.job, solution, files)
        except KeyboardInterrupt:
            display.say(f"Interrupted after the solve. Its result is in {self.folder}.")
            raise
        except OSError:
            display.say(f"The result could not be stored: {solution.value} ± {solution.error}, {solution.status}.")
            raise

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self._record_failure("The run was interrupted.")
            display.say(f"Interrupted. The history so far is in {self.place}." if self.events else "Interrupted.")
            raise
        except Exception as error:
            self._record_failure(cause_of(error))
            raise InputError(cause_of(error)) from error

    def _record_failure(self, cause: str) -> None:
        from bsde_rl.runs.extras import write_history

        place = self.place
        if place is None:
            if holds_work(self.folder) and not self.sweeping:
                return  # the command may have nothing to do with the run that is there
            place = workplace(self.folder)
            if not holds_work(place):
                clear_attempt(place, keep_checkpoint=False)
        write_record(place / RESULT_FILE, failed_record(self.job, cause))
        self.failure_is_in_folder = place == self.folder
        with suppress(Exception):  # the cause of the failure is the message that matters
            write_history(place, self.events, None)
