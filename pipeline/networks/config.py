"""What the settings of every network have."""

from dataclasses import dataclass
from typing import ClassVar

from heedful.pipeline.schema import Count, DropoutP


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """Its fields are the keys of `model=`. A new one's default must give the earlier network."""

    # Whether its work on a batch with static `Bounds` follows from the batch's shapes alone.
    takes_static_batches: ClassVar[bool] = True
    static_expansion: ClassVar[float] = 1  # of `activation_bytes` in such a batch

    vocab_size: Count
    width: Count
    dropout: DropoutP = 0.1

    @property
    def activation_bytes(self) -> int:
        """A cautious estimate of the memory that training takes for each token."""
        return transformer_activation_bytes(12, self.width)

    @property
    def unread(self) -> tuple[str, ...]:
        """The fields that the values of the others leave without effect."""
        return ()


def transformer_activation_bytes(layers: int, width: int) -> int:
    return 160 * layers * width
