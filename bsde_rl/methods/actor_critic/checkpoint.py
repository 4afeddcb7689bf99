"""The state of an unfinished run, from which it goes on exactly as it would have."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from bsde_rl.errors import InputError
from bsde_rl.files.archive import FORMAT, read_archive, write_archive
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.saving import pack_critic, unpack_critic
from bsde_rl.problem.fingerprint import Fingerprint
from bsde_rl.problem.problem import Problem


@dataclass
class Checkpoint:
    path: Path
    identity: str  # the settings that a run must share to go on from it

    def write(self, critic: Critic, state: dict[str, Any], finished: bool) -> None:
        content, tensors = pack_critic(critic, Fingerprint(critic.problem, critic.scales))
        write_archive(self.path, {"identity": self.identity, "finished": finished, "critic": content} | state, tensors)

    def _critic(self, problem: Problem, network: Any, state: dict[str, Any], tensors: dict[str, Tensor]) -> Critic:
        if state["identity"] != self.identity:
            raise InputError(f"{self.path} belongs to a run with other settings. Name another file, or delete it.")
        return unpack_critic(problem, state["critic"], tensors, network)

    def read(self, problem: Problem, network: Any) -> tuple[Critic, dict[str, Any]] | None:
        """None if there is nothing to go on from. Another run's unfinished work is never overwritten."""
        if not self.path.exists():
            return None
        version, state, tensors = read_archive(self.path)
        if "identity" not in state:
            raise InputError(f"{self.path} is not a checkpoint. Name another file.")
        if version != FORMAT:  # the samples of another release do not add up with ours
            return None
        try:
            return self._critic(problem, network, state, tensors), state
        except InputError:
            if state["finished"]:
                return None
            raise
