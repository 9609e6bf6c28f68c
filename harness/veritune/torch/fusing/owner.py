"""What the graphs and regions of one fused function share: its settings, and how it reports a call in PyTorch."""

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from veritune.errors import InputError, VerituneError
from veritune.torch import calls
from veritune.torch.kernels import Backend

LEAST_ELEMENTS = 1024  # on fewer, a call of a kernel costs more than PyTorch's work
TOO_SMALL = "it has too little arithmetic for a kernel to gain"
SLOWER = "its kernels are slower than PyTorch at this size"


class FallBackError(VerituneError):
    """This call must run in PyTorch. If it is `lasting`, so must all later calls of its graph."""

    def __init__(self, why: str, lasting: bool = False) -> None:
        super().__init__(why)
        self.lasting = lasting


@dataclass(eq=False)
class Owner:
    """A fused function. `domains` has the spec of each of its kernels, with the inputs that it was checked on."""

    name: str
    backend: Backend
    strict: bool
    domains: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)  # of its calls, by the reason that no kernel ran

    @property
    def is_for_speed(self) -> bool:
        """Whether PyTorch should run what it runs faster. Whoever asks for `strict` or for a chip wants kernels."""
        return self.backend.name == "cpu" and not self.strict

    def record(self, why: str = "") -> None:
        """Count a call. Unless it ran kernels, or PyTorch was only the faster, warn of it once or refuse it."""
        is_unexpected = why not in ("", TOO_SMALL, SLOWER)
        if is_unexpected and self.strict:
            raise InputError(f"{self.name} cannot be fused whole: {why}")
        self.counts[why] += 1
        calls.record(self.name, why)
        if is_unexpected and self.counts[why] == 1:
            warnings.warn(f"veritune.torch.fuse: {self.name}: {why}, so that runs in PyTorch", stacklevel=2)


def size_class(sizes: Iterable[int]) -> int:
    """Return a number that is the same for calls whose largest tensors are within about a factor of 4."""
    return max(sizes, default=0).bit_length() // 2


def cause_of(error: Exception) -> str:
    """Word an error that stopped us on code that PyTorch runs. One that we did not foresee is our own fault."""
    line = str(error).strip().partition("\n")[0]
    return line if isinstance(error, VerituneError) else f"a fault of Veritune's ({type(error).__name__}: {line})"
