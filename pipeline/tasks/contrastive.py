"""A loss that compares all texts of a step, whatever its micro-batches and ranks.

As in GradCache (Gao et al., 2021), the loss is taken on the vectors alone. Their gradients then go
back through the encoder, one micro-batch at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.filler import NO_FILLER, Filler
from heedful.pipeline.ops.packed import Ints, Packed, as_indices, starts_of
from heedful.pipeline.schema import NotNegative
from heedful.pipeline.tasks.base import TaskConfig
from heedful.pipeline.tasks.labelled import LabelledExamples, LabelledTask
from heedful.preprocessing.errors import InputError

SCALE = 20.0
_NEVER = -1e9  # a logit; where all are -inf, the gradient would be NaN


class StepTexts(NamedTuple):
    """A share of the step's distinct texts, and all of its N pairs."""

    inputs: EncoderInput
    rows: Tensor  # the numbers of the texts in `inputs`; a rank may have none but a stand-in
    texts: int
    candidates: int  # the first so many are passages or negatives
    pairs: Tensor  # (2, N) the numbers of queries and of their passages
    grades: Tensor | None  # (N,) in the order of the labels


class ContrastiveExamples(LabelledExamples):
    def train_batch(self, indices: Ints, epoch: int, filler: Filler = NO_FILLER) -> StepTexts:
        return self.share_of_step(indices, lambda texts, lengths: texts, filler)

    def share_of_step(
        self, records: Ints, share: Callable[[Ints, Ints], Ints], filler: Filler
    ) -> StepTexts:
        """`share` chooses among the texts, by their numbers and lengths."""
        tokens, lengths = self.split.ragged("tokens", records)
        starts = np.flatnonzero(tokens == tokens[0])  # no text can produce [CLS]
        texts, queries = np.split(tokens, starts[1:]), np.searchsorted(starts, starts_of(lengths))
        passages = np.delete(np.arange(len(texts)), queries)
        numbers, known = np.zeros(len(texts), np.int64), dict[bytes, int]()
        for at in np.append(passages, queries).tolist():
            numbers[at] = known.setdefault(texts[at].tobytes(), len(known))
        distinct = [np.frombuffer(each, tokens.dtype) for each in known]
        sizes = np.array(list(map(len, distinct)))
        rows = share(np.arange(len(known)), sizes)
        read = rows if len(rows) else np.array([sizes.argmin()])
        batch = Packed.from_flat(np.concatenate([distinct[row] for row in read]), sizes[read])
        grades = None
        if "label" in self.split.schema.names:
            labels = self.split.values("label", records)
            grades = as_indices(np.unique(labels, return_inverse=True)[1])
        return StepTexts(
            self.head.inputs(batch, np.zeros(len(batch.tokens), np.int64), None, filler),
            as_indices(rows),
            len(known),
            int(numbers[passages].max()) + 1,
            as_indices(numbers[np.stack([queries, queries + 1])]),
            grades,
        )


def step_loss(vectors: Tensor, step: StepTexts, scale: float) -> Tensor:
    """Summed over the pairs."""
    vectors, (queries, passages) = nn.functional.normalize(vectors), step.pairs
    own = scale * (vectors[queries] * vectors[passages]).sum(1)
    if step.grades is not None:  # CoSENT: log(1 + sum of exp(lower pair - higher pair))
        gaps = (own - own[:, None]).masked_fill(step.grades >= step.grades[:, None], _NEVER)
        return len(own) * nn.functional.softplus(gaps.flatten().logsumexp(0))
    # A softmax over the passage and the negatives: not the query itself, nor another of its own.
    related = torch.eye(step.texts, step.candidates, dtype=torch.bool, device=own.device)
    related[queries, passages] = related.new_ones(())
    logits = scale * vectors[queries] @ vectors[: step.candidates].T
    others = logits.masked_fill(related[queries], _NEVER).logsumexp(1)
    return nn.functional.softplus(others - own).sum()


@dataclass(frozen=True, kw_only=True)
class ContrastiveConfig(TaskConfig):
    scale: NotNegative = SCALE


class ContrastiveTask(LabelledTask):
    config_type = ContrastiveConfig
    config: ContrastiveConfig
    examples_type = ContrastiveExamples

    def forward(self, batch: StepTexts) -> Tensor:
        vectors: Tensor = self.network(batch.inputs)
        return vectors[: len(batch.rows)]

    def losses(self, batch: StepTexts) -> tuple[Tensor, Tensor]:
        """For a user's own Trainer, which shows one micro-batch at a time."""
        if self.trainer.accumulate_grad_batches > 1:
            raise InputError(
                "This loss compares all texts of a step, which accumulate_grad_batches would part. "
                "Leave it out, or use `heedful train` with micro_batch_tokens=."
            )
        return next(self.cached_losses([batch], lambda _: self.forward(batch)))

    def cached_losses(
        self, batches: Sequence[StepTexts], vectors_of: Callable[[int], Tensor]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """What `losses` gives, for each micro-batch of this rank. The first is encoded only once.

        `vectors_of` must repeat its dropout for the same micro-batch.
        """
        step, ranks = batches[0], self.trainer.world_size
        with torch.no_grad():
            later = list(map(vectors_of, range(1, len(batches))))
        first = vectors_of(0)
        vectors = first.new_zeros(step.texts, first.size(1))
        vectors[torch.cat([each.rows for each in batches])] = torch.cat([first.detach(), *later])
        if ranks > 1:
            dist.all_reduce(vectors)
        with torch.autocast(vectors.device.type, enabled=False):
            loss = step_loss(vectors.requires_grad_(), step, self.config.scale)
            loss.backward()
        gradients, share = cast(Tensor, vectors.grad), loss.detach() / (ranks * len(batches))
        for number, batch in enumerate(batches):
            ours = vectors_of(number) if number else first
            yield (ours * gradients[batch.rows]).sum()[None], share[None]
