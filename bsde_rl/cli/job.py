"""One composed config, run into one folder."""

import gc
import hashlib
import json
import re
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from bsde_rl.cli import display
from bsde_rl.cli.schema import KEYS
from bsde_rl.cli.sources import build_equation, input_files
from bsde_rl.errors import InputError, require_count
from bsde_rl.files.atomic import write_json, write_text
from bsde_rl.history import Event
from bsde_rl.runs.folder import CHECKPOINT_FILE, claim, write_hedge, write_result
from bsde_rl.runs.record import FORMAT, JOB_FILE, RESULT_FILE, Record, failed_record, read_record, solved_record

_GROUPS = ("model", "optimizer", "discretization")


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


class Job:
    def __init__(self, config: DictConfig) -> None:
        hydra = HydraConfig.get()
        self.config, self.sweeping = config, hydra.mode == RunMode.MULTIRUN
        self.plain = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
        self.events: list[Event] = []
        kinds = {group: getattr(OmegaConf.get_type(config, group), "__name__", "") for group in _GROUPS}
        # The number of threads changes neither the question nor how well it is answered.
        settings = _digest(json.dumps([self.plain | {"threads": None}, kinds], sort_keys=True).encode())
        self.identity: Record = {
            "format": FORMAT,
            "pde": config.pde.name,
            "model": getattr(OmegaConf.get_type(config, "model"), "name", None),
            **{key: self._cell(self.plain[key]) for key in ("N", "d", "seed", "tolerance")},
            "overrides": {key: self._given(key, hydra) for key in self._override_keys(hydra)},
            "fingerprint": _digest(settings.encode(), *(path.read_bytes() for path in input_files(self.plain["pde"]))),
        }
        label = re.sub(r"[^\w-]", "_", "{pde}-{model}-seed{seed}".format(**self.identity))
        self.folder = Path(hydra.sweep.dir) / f"{label}-{settings}" if self.sweeping else Path(hydra.run.dir)

    @staticmethod
    def _cell(item: Any) -> Any:
        """As JSON and a table can hold it."""
        return (
            item
            if item is None or isinstance(item, str | int) or (isinstance(item, float) and item - item == 0)
            else str(item)
        )

    @staticmethod
    def _override_keys(hydra: Any) -> list[str]:
        return [key for text in hydra.overrides.task if (key := text.partition("=")[0].lstrip("+~")) != "launcher"]

    def _given(self, key: str, hydra: Any) -> Any:
        return hydra.runtime.choices.get(key) or self._cell(OmegaConf.select(self.config, key))

    def _solve(self) -> Record:
        config = self.config
        if unknown := sorted(set(self.plain) - KEYS):
            raise InputError(f"There is no setting named {unknown[0]}. The settings are {', '.join(sorted(KEYS))}.")
        chosen: dict[str, Any] = {group: OmegaConf.to_object(config[group]) for group in _GROUPS}
        gc.disable()  # importing torch makes millions of objects that are never garbage
        import torch

        from bsde_rl.api import solve
        from bsde_rl.problem.region import Box
        from bsde_rl.storage import SOLUTION_FILE, write_solution

        gc.freeze()
        gc.enable()
        if config.threads is not None:
            require_count("threads", config.threads, most=1024)
            torch.set_num_threads(config.threads)
        equation = build_equation(self.plain["pde"], config.d)
        self.identity |= {"N": getattr(equation, "steps", None) if config.N is None else config.N}
        self.identity |= {"d": len(getattr(equation, "x0", ()))}
        resolved = self.plain | {key: self.identity[key] for key in ("N", "d")}
        resolved |= {group: {"kind": type(item).__name__} | asdict(item) for group, item in chosen.items()}
        write_text(self.folder / "config.yaml", OmegaConf.to_yaml(resolved))
        write_json(self.folder / JOB_FILE, self.identity)

        title = "{pde}: d = {d}, N = {N}, {model}, seed {seed}".format(**self.identity)
        with nullcontext(None) if self.sweeping else display.progress(title) as show:

            def observe(event: Event) -> None:
                self.events.append(event)
                if show is not None:
                    show(event)

            ends = self.plain["region"]
            solution = solve(
                equation,
                seed=config.seed,
                tolerance=config.tolerance,
                region=None if set(map(type, ends.values())) == {type(None)} else Box(ends["lower"], ends["upper"]),
                steps=config.N,
                device=config.device,
                checkpoint=self.folder / CHECKPOINT_FILE,
                observer=observe,
                **chosen,
            )
        if solution.can_save:
            write_solution(self.folder / SOLUTION_FILE, solution.stored())
        record = solved_record(self.identity, solution) | {"equation": self.plain["pde"]}
        if config.pde.name == "basket" and solution.can_save:
            record["hedge"] = write_hedge(self.folder, solution, equation.tickers, config.seed)  # type: ignore[attr-defined]
        return record

    def _clear(self, earlier: Record | None) -> None:
        """Make way for this run, unless that would lose the work of another."""
        if earlier is not None and earlier["fingerprint"] != self.identity["fingerprint"]:
            checkpoint = self.folder / CHECKPOINT_FILE
            if not self.sweeping and (earlier["value"] is not None or checkpoint.exists()):
                raise InputError(
                    f"{self.folder} holds a run with other settings or files. Choose another hydra.run.dir."
                )
            for stale in (RESULT_FILE, CHECKPOINT_FILE, "solution.safetensors", "holdings.csv", "hedge.png"):
                (self.folder / stale).unlink(missing_ok=True)

    def run(self) -> Record:
        with claim(self.folder):
            earlier = read_record(self.folder)
            self._clear(earlier)
            done = earlier and earlier["value"] is not None and earlier["fingerprint"] == self.identity["fingerprint"]
            if self.sweeping and earlier and done:
                display.show_job(earlier, skipped=True)
                return earlier
            try:
                record = self._solve()
            except (Exception, KeyboardInterrupt) as error:
                interrupted = isinstance(error, KeyboardInterrupt)
                cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                record = failed_record(self.identity, "The run was interrupted." if interrupted else cause)
                if interrupted or not self.sweeping:
                    if not done:
                        write_result(self.folder, record, self.events)
                    if interrupted:
                        display.say(f"Interrupted. The history so far is in {self.folder}.")
                        raise
                    raise InputError(cause) from error
            write_result(self.folder, record, self.events)
        if self.sweeping:
            display.show_job(record, skipped=False)
        else:
            display.show_result(record, self.folder)
        return record
