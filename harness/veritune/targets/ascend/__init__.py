"""The `ascend` target, and the AKG compilation that `ascend-sim` shares with it."""

from veritune.targets.ascend.card import Ascend

TARGET = Ascend
