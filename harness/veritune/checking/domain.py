"""The logits that a kernel promises to be right for. A check draws from its kernel's domain, and no further."""

import enum


class Domain(enum.IntEnum):
    """Each holds the one before it."""

    HALF_RANGE = 1
    MASKED = 2
    ANY = 3

    @property
    def words(self) -> str:
        return {
            Domain.HALF_RANGE: "finite logits within +-65504",
            Domain.MASKED: "any finite logits, and -inf at classes that have no label",
            Domain.ANY: "any logits, with -inf and NaN",
        }[self]
