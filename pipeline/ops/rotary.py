"""The rotation of queries and keys by their positions."""

from torch import Tensor

from heedful.pipeline.ops.kernels.available import HEAD_WIDTHS, kernels_apply


def rotated(x: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    """x * cos + partners * signed_sin, where channels i and i + d / 2 are partners."""
    if kernels_apply(x) and x.ndim == 3 and x.size(2) in HEAD_WIDTHS:
        from heedful.pipeline.ops.kernels.rotary import Rotate

        turned: Tensor = Rotate.apply(x, cos, signed_sin)
        return turned
    # No addcmul: in fp32, the published weights magnify a difference in rounding.
    return (x * cos + x.roll(x.size(-1) // 2, -1) * signed_sin).to(x.dtype)
