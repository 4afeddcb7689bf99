"""The settings that all methods share, as plain values. Hydra's schema is made from these classes."""

from dataclasses import dataclass

from bsde_rl.errors import InputError, require_number

TOLERANCE = 1e-3
BUDGET = 100.0  # work, in units of about a second
SEED = 0
DEVICE = "auto"


@dataclass
class Optimizer:
    lr: float | None = None  # None takes the model's learning rate
    momentum: float = 0.9

    def __post_init__(self) -> None:
        if self.lr is not None:
            require_number("optimizer.lr", self.lr, above=0)
        if not 0 <= self.momentum < 1:
            raise InputError(f"optimizer.momentum must be at least 0 and below 1, not {self.momentum!r}.")


@dataclass
class SGD(Optimizer):
    """Stochastic gradient descent. It has its own rate, since the models' rates suit Adam."""

    lr: float | None = 1e-2


@dataclass
class Adam(Optimizer):
    square_decay: float = 0.999

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("optimizer.square_decay", self.square_decay, above=0, below=1)


@dataclass
class Soap(Adam):
    """Adam in the eigenbasis of each weight matrix's gradient covariance."""

    momentum: float = 0.8
    square_decay: float = 0.95


@dataclass
class Discretization:
    grading: float = 1.0  # t = T (1 - (1 - n / N) ** grading): above 1 the steps shrink towards T
    euler: bool = False  # plain Euler steps, rather than the equation's exact step or else a higher-order one

    def __post_init__(self) -> None:
        if not 1 <= self.grading <= 3:
            raise InputError(f"discretization.grading must be from 1 to 3, not {self.grading!r}.")


UNIFORM = Discretization()
GRADED = Discretization(grading=1.5)
