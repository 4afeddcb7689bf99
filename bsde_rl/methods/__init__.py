"""The methods, each a plain value with its settings. None imports torch until it solves."""

from bsde_rl.methods.actor_critic import ActorCritic
from bsde_rl.methods.method import Method
from bsde_rl.methods.picard import Picard
from bsde_rl.methods.published import ActorCriticPaper, DeepBSDE

METHODS: tuple[type[Method], ...] = (ActorCritic, ActorCriticPaper, DeepBSDE, Picard)

__all__ = ["METHODS", "ActorCritic", "ActorCriticPaper", "DeepBSDE", "Method", "Picard"]
