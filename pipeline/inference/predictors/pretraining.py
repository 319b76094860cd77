"""What a pretrained BERT puts in place of [MASK], and whether one text follows another."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from heedful.pipeline.inference.predictors.base import Prediction, TaskPredictor
from heedful.pipeline.model import inferring
from heedful.pipeline.networks.heads.pretraining import PretrainingHead
from heedful.preprocessing.readers.queries import Query
from heedful.preprocessing.tokenization.template import BERT_SPECIALS

Fillers = list[Prediction]


class MaskFiller(TaskPredictor):
    task = "pretraining"
    reads_blanks = True

    def _between_masks(self, text: str) -> list[str]:
        """[MASK] serves for every vocabulary. RoBERTa's <mask> takes the space before it."""
        vocabulary = self.vocabulary
        mask = str(vocabulary.specials.mask)
        *before, last = text.replace(str(BERT_SPECIALS.mask), mask).split(mask)
        token = vocabulary.tokenizer.get_added_tokens_decoder().get(vocabulary.mask_id)
        return [*(map(str.rstrip, before) if token and token.lstrip else before), last]

    def encode(self, queries: Sequence[Query]) -> list[list[int]]:
        """The one place where a special token in a text is not text."""
        mask, sequences = self.vocabulary.mask_id, []
        for query in queries:
            between = map(self.vocabulary.encode, map(self._between_masks, self.starts(query)))
            parts = [[id_ for run in runs for id_ in (mask, *run)][1:] for runs in between]
            sequences.append(self.fit(query, parts))
        return sequences

    @inferring
    def predict(self, queries: Sequence[Query]) -> list[Prediction]:
        network, sequences = self.model.network, self.encode(queries)
        assert isinstance(network, PretrainingHead)
        mask, predictions = self.vocabulary.mask_id, []
        masks = [[at for at, id_ in enumerate(ids) if id_ == mask] for ids in sequences]
        for chosen, inputs in self.batches(sequences, masks):
            states, pair_logits = network(inputs)
            fillers = map(self._fillers, network.word_logits(states))
            follows = pair_logits.float().softmax(1)[:, 0].tolist()
            for query, ids, is_next in zip(
                queries[chosen], sequences[chosen], follows, strict=True
            ):
                prediction: Prediction = {"masks": self._take(fillers, query, ids)}
                if len(query.texts) == 2 and network.config.next_sentence:
                    prediction["is_next"] = is_next
                predictions.append(prediction)
        return predictions

    def _take(self, fillers: Iterator[Fillers], query: Query, ids: list[int]) -> list[Fillers]:
        """Those of one query. A mask that was cut off keeps its place, with no fillers."""
        border, taken = self.vocabulary.template.first_segment(ids), []
        for text, part in zip(query.texts, (ids[:border], ids[border:]), strict=False):
            kept = part.count(self.vocabulary.mask_id)
            written = len(self._between_masks(text)) - 1
            taken += [next(fillers) if n < kept else [] for n in range(written)]
        return taken

    def _fillers(self, logits: Tensor) -> Fillers:
        known = logits.float().softmax(0)[: len(self.vocabulary)]  # embeddings may have spare rows
        probabilities, ids = known.topk(min(self.top, len(known)))
        tokens = self.vocabulary.tokens(ids.tolist())
        fillers: Fillers = [
            {"token": token, "probability": probability}
            for token, probability in zip(tokens, probabilities.tolist(), strict=True)
        ]
        if self.vocabulary.marks_word_starts:  # its tokens spell spaces and bytes in their own way
            for filler, id_ in zip(fillers, ids.tolist(), strict=True):
                filler["text"] = self.vocabulary.decode([id_])
        return fillers
