"""What training may ask of any network."""

from torch import nn


class Network(nn.Module):
    def repeated_blocks(self) -> list[nn.Module]:
        """Each runs once in a forward pass, and so can be sharded or recomputed by itself."""
        return []

    def compiled_parts(self) -> list[nn.Module]:
        return self.repeated_blocks()

    def freezable_parts(self) -> tuple[list[nn.Parameter], list[nn.Module]]:
        """The embeddings, and the encoder's layers from the first."""
        return [], []
