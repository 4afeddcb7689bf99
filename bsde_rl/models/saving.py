"""A trained agent as tensors and plain data, and back."""

from dataclasses import asdict, replace
from typing import Any

from torch import Tensor

from bsde_rl.core.fingerprint import fingerprint, first_difference
from bsde_rl.core.noise import Noise
from bsde_rl.core.problem import Problem
from bsde_rl.errors import InputError
from bsde_rl.files.archive import nest, unnest
from bsde_rl.models.actor_critic import Agent
from bsde_rl.models.network import Shape


def _fingerprint(agent: Agent) -> dict[str, Tensor]:
    network = agent.network
    return fingerprint(agent.problem, network.centre[0], network.spread, network.baseline[0], network.value_scale)


def pack_agent(agent: Agent) -> tuple[dict[str, Any], dict[str, Tensor]]:
    return asdict(agent.shape), nest("weights", agent.state_dict()) | nest("equation", _fingerprint(agent))


def unpack_agent(problem: Problem, content: dict[str, Any], tensors: dict[str, Tensor]) -> Agent:
    shape = replace(Shape(**content), sigma_shape=tuple(content["sigma_shape"]))
    mismatch = f"This {type(problem.equation).__name__} is not the equation that the network was trained for"
    if (shape.dim, shape.noise_dim) != (problem.dim, problem.noise_dim):
        raise InputError(
            f"{mismatch}: it has d = {problem.dim} and {problem.noise_dim} noises, "
            f"not d = {shape.dim} and {shape.noise_dim}."
        )
    weights = unnest("weights", tensors)
    agent = Agent(replace(problem, dtype=weights["network.centre"].dtype), shape, Noise(problem.device, 0))
    agent.load_state_dict(weights)
    if difference := first_difference(unnest("equation", tensors), _fingerprint(agent)):
        raise InputError(f"{mismatch}: its {difference} differs. Build it with the same parameters.")
    return agent
