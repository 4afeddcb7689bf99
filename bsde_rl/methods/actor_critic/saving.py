"""A trained critic as tensors and plain data, and back."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from bsde_rl.errors import InputError
from bsde_rl.files.archive import nest, unnest
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.feature_critic import FeatureCritic
from bsde_rl.methods.actor_critic.network import Shape
from bsde_rl.methods.actor_critic.own_critic import ModuleCritic
from bsde_rl.methods.actor_critic.time_basis import TimeBasis, time_basis_for
from bsde_rl.noise import Noise
from bsde_rl.problem.calendar import Calendar
from bsde_rl.problem.fingerprint import Fingerprint, Scales
from bsde_rl.problem.problem import Problem


def pack_critic(critic: Critic, fingerprint: Fingerprint) -> tuple[dict[str, Any], dict[str, Tensor]]:
    content = critic.describe() | {"sizes": [critic.problem.dim, critic.problem.noise_dim]}
    if critic.time_basis.still:
        content["life"] = critic.time_basis.horizon
    if critic.problem.agenda.chances:
        content["chances"] = critic.problem.agenda.chances
    tensors = nest("weights", critic.state_dict()) | nest("equation", fingerprint.answers)
    if (calendar := critic.time_basis.calendar) is not None:
        tensors |= nest("calendar", {name: getattr(calendar, name) for name in ("knots", "clock", "stairs")})
    return content, tensors


def _scales(content: dict[str, Any], weights: dict[str, Tensor]) -> Scales:
    if content["kind"] == "module":
        return Scales(*(weights[name] for name in ("centre", "spread", "level", "value_scale")))
    centre, spread, level, scale = (
        weights[f"network.{name}"] for name in ("centre", "spread", "baseline", "value_scale")
    )
    return Scales(centre[0], spread, level[0], scale)


def _features(problem: Problem, content: dict[str, Any], weights: dict[str, Tensor], time_basis: TimeBasis) -> Critic:
    shape = replace(Shape(**content["shape"]), sigma_shape=tuple(content["shape"]["sigma_shape"]))
    critic = FeatureCritic(
        replace(problem, dtype=weights["network.centre"].dtype), shape, time_basis, Noise(problem.device, 0)
    )
    critic.load_state_dict(weights)
    return critic


def _module(
    problem: Problem, content: dict[str, Any], weights: dict[str, Tensor], time_basis: TimeBasis, network: Any
) -> Critic:
    if network is None:
        raise InputError(
            f"This solution has your own network, {content['name']}, and saved files never name code to run. Give "
            "it: load(folder, network=...) in Python, or --network FILE.py:Class to bsde-eval."
        )
    scales = Scales(*(scale.to(problem.device) for scale in _scales(content, weights)))
    problem = replace(problem, dtype=scales.centre.dtype)
    critic = ModuleCritic(problem, scales, content["heavy_tails"], network, time_basis, Noise(problem.device, 0))
    try:
        critic.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{critic.label} is not the network that was trained, {content['name']}: {error}") from error
    critic.count()
    return critic


def unpack_critic(problem: Problem, content: dict[str, Any], tensors: dict[str, Tensor], network: Any) -> Critic:
    mismatch = f"This {problem.name} is not the equation that the network was trained for"
    dim, noise_dim = content["sizes"]
    if (dim, noise_dim) != (problem.dim, problem.noise_dim):
        raise InputError(
            f"{mismatch}: it has d = {problem.dim} and {problem.noise_dim} noises, not d = {dim} and {noise_dim}."
        )
    weights, tables = unnest("weights", tensors), unnest("calendar", tensors)
    calendar = Calendar(tables["knots"], tables["clock"], tables["stairs"]) if tables else None
    if difference := Fingerprint(problem, _scales(content, weights)).difference(unnest("equation", tensors)):
        raise InputError(f"{mismatch}: its {difference} differs. Build it with the same parameters.")
    problem = replace(problem, agenda=replace(problem.agenda, chances=tuple(content.get("chances", ()))))
    time_basis = time_basis_for(problem, calendar, content.get("life"))
    if content["kind"] == "module":
        return _module(problem, content, weights, time_basis, network)
    return _features(problem, content, weights, time_basis)
