"""Every default of the solvers, as plain values. Hydra's schema is made from these classes."""

from dataclasses import dataclass, field
from typing import ClassVar

from bsde_rl.errors import InputError, require_count, require_number

TOLERANCE = 1e-3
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


@dataclass
class Model:
    name: ClassVar[str]
    optimizer: ClassVar[Optimizer] = Adam()
    discretization: ClassVar[Discretization] = UNIFORM

    iterations: int = 2000
    batch: int = 64
    learning_rate: float = 1e-2

    def __post_init__(self) -> None:
        require_count("model.iterations", self.iterations)
        require_count("model.batch", self.batch, least=4, most=2**16)
        require_number("model.learning_rate", self.learning_rate, above=0)


@dataclass
class ActorCritic(Model):
    """The tuned model. `iterations` and `width` describe its first stage; later ones grow from there."""

    name = "actor_critic"
    optimizer = Soap()
    discretization = GRADED

    iterations: int = 160
    learning_rate: float = 3e-2
    width: int = 32
    budget: float = 100.0  # work, in units that take about a second on two cores

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("model.width", self.width, most=1024)
        require_number("model.budget", self.budget, above=0)


@dataclass
class PublishedModel(Model):
    rate_cuts: list[float] = field(default_factory=list)  # fractions of training at which the rate falls tenfold
    clip: float = 50.0  # D_c: beyond it the terminal loss grows linearly
    patience: int | None = None  # stop after this many iterations without a better held-out loss

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("model.clip", self.clip, above=0)
        for cut in self.rate_cuts:
            require_number("Each of model.rate_cuts", cut, above=0, below=1)
        if self.patience is not None:
            require_count("model.patience", self.patience)


@dataclass
class ActorCriticPaper(PublishedModel):
    """The paper's model: one actor for all steps and a critic for u(0, x)."""

    name = "actor_critic_paper"

    iterations: int = 1000
    rate_cuts: list[float] = field(default_factory=lambda: [0.6, 0.85])
    time_input: bool = True


@dataclass
class DeepBSDE(PublishedModel):
    """One network for each time step."""

    name = "dbsde"

    start_range: list[float] | None = None  # Y0 starts in this range; None starts it from the data

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.start_range is not None:
            for end in self.start_range:
                require_number("Each end of model.start_range", end)
            if len(self.start_range) != 2 or self.start_range[0] > self.start_range[1]:
                raise InputError(f"model.start_range must be [lowest, highest], not {self.start_range}.")
