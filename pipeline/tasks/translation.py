"""Translation, by teacher forcing, for either translator."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from heedful.pipeline.inference.scores import Scorer
from heedful.pipeline.inference.translator import Origin, PairScore, Search, Translator
from heedful.pipeline.interchange.model import Model
from heedful.pipeline.interchange.own_networks import is_own
from heedful.pipeline.networks.packed import Ints, Packed
from heedful.pipeline.networks.precision import rounded_up
from heedful.pipeline.networks.vocabulary_loss import vocabulary_loss
from heedful.pipeline.tasks.base import Examples, Suggestion, Task, power_of_two
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.pairs import read_pairs
from heedful.preprocessing.stages.translation import TranslationStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.utils.progress import status

GREEDY = Search(beam=1, length_penalty=0)


class Pairs(NamedTuple):
    source: Packed
    target: Packed  # without <end>
    labels: Tensor  # (T,) the token after each of the target's


class TextPairs(NamedTuple):
    """Scores need the text as it was written, and never one decoded from ids."""

    sources: Sequence[str]
    targets: Sequence[str]


class JudgedPair(NamedTuple):
    output: str
    reference: str
    likelihood: PairScore


class TranslationExamples(Examples):
    def to_train(self, indices: Ints, pass_index: int) -> Pairs:
        source = Packed.from_flat(*self.split.ragged("source", indices))
        return Pairs(source, *Packed.from_flat(*self.split.ragged("target", indices)).shifted())

    def to_judge(self, indices: Ints) -> TextPairs:
        return TextPairs(*(self.split.values(f"{s}_text", indices) for s in ("source", "target")))

    def counts(self, indices: Ints) -> list[int]:
        return [int(self.split.lengths[indices].sum())]


class TranslationTask(Task):
    stage = TranslationStage
    monitor = "bleu"

    def __init__(self, model: Model, *, label_smoothing: float = 0.1) -> None:
        super().__init__(model)
        if not 0 <= label_smoothing < 1:
            raise InputError(f"task.label_smoothing={label_smoothing} must be from 0 to below 1.")
        self.label_smoothing = label_smoothing
        self.translator = Translator(model)

    @classmethod
    def architecture(cls, data: PreparedFolder, preset: dict[str, Any]) -> dict[str, Any]:
        if preset["network"] not in ("recurrent", "transformer") and not is_own(preset["network"]):
            raise InputError(
                f"{data.path} holds translation pairs, which need a translator: model=gru, lstm, "
                "transformer_tiny, transformer_base or transformer_big."
            )
        if "width" not in preset:
            raise InputError("A translator's settings need model.width, that of its embeddings.")
        joint = data.vocabulary is data.target_vocabulary
        return preset | {
            "vocab_size": len(data.target_vocabulary),
            "source_vocab_size": None if joint else len(data.vocabulary),
        }

    @classmethod
    def suggest(
        cls, data: PreparedFolder, architecture: dict[str, Any], tuning: bool, passes: float | None
    ) -> Suggestion:
        root = float(data.train.lengths.sum(dtype=np.int64)) ** 0.5
        epochs = round(np.clip(8_000 / root, 4, 60) / (2 if tuning else 1))
        # The more often a model meets a pair, the more it needs keeping from learning it by heart.
        dropout = np.interp(np.log(passes or epochs), np.log([5, 30]), [0.1, 0.3])
        return Suggestion(
            batch_tokens=power_of_two(3.2 * root, 512, 32_768),
            epochs=epochs,
            dropout=round(float(dropout), 2),
            lr=min(0.005, 0.64 / architecture["width"]) / (5 if tuning else 1),
            weight_decay=0.1,
        )

    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples:
        return TranslationExamples(split)

    def losses(self, batch: Pairs) -> tuple[Tensor, Tensor]:
        states = self.network(rounded_up(batch.source), rounded_up(batch.target))
        states, table = states[: len(batch.labels)], self.translator.network.embeddings
        smoothed, plain = vocabulary_loss(
            states, table.output_weight, table.output_bias, batch.labels, self.label_smoothing
        )
        return smoothed[None], plain[None]

    def judge(self, batch: TextPairs, final: bool) -> list[JudgedPair]:
        return self.judge_texts(batch, Search() if final else GREEDY)

    def judge_texts(
        self, texts: TextPairs, search: Search, origins: Sequence[Origin] = ()
    ) -> list[JudgedPair]:
        sources = self.translator.encode(texts.sources, origins)
        outputs = [found[0].text for found in self.translator.search(sources, search)]
        targets = self.translator.encode(texts.targets, target=True)
        return list(
            map(JudgedPair, outputs, texts.targets, self.translator.score(sources, targets))
        )

    def metrics(self, judged: list[JudgedPair], scorer: Scorer | None = None) -> dict[str, Any]:
        scorer = scorer or Scorer([pair.reference for pair in judged])
        log_probability, tokens = np.sum([pair.likelihood for pair in judged], 0).tolist()
        return scorer.scores([pair.output for pair in judged]) | {"loss": -log_probability / tokens}

    def evaluate(
        self,
        data: PreparedFolder | None,
        *,
        baseline: Model | None = None,
        tokenize: str | None = None,
        lowercase: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """Every line is scored, however blank or long: nothing goes through the stage."""
        search = Search(**{k: options.pop(k) for k in ("beam", "length_penalty") if k in options})
        origins: list[Origin] = []
        if data is not None and data.valid is not None:
            name = str(data.path)
            texts = TranslationExamples(data.valid).to_judge(np.arange(len(data.valid)))
        else:
            name = options.get("target") or options.get("input", "")
            texts, origins = self._read(name, options)
        scorer = Scorer(texts.targets, tokenize=tokenize, lowercase=lowercase)
        scorer.warn_if_tokenised(name)
        with status("Translating"):
            judged = self.judge_texts(texts, search, origins)
            others = None
            if baseline is not None:
                other = Translator(baseline)
                others = [
                    best[0].text for best in other.search(other.encode(texts.sources), search)
                ]
        outputs = [pair.output for pair in judged]
        return self.metrics(judged, scorer) | scorer.uncertainty(outputs, others)

    def _read(self, name: str, files: dict[str, Any]) -> tuple[TextPairs, list[Origin]]:
        if "input" in files and not {"source_column", "target_column"} & set(files):
            stored = ("source_column", "target_column", "header")
            files = {key: self.model.settings[key] for key in stored} | files
        pairs = list(read_pairs(**files))
        if not pairs:
            raise InputError(f"{name} is empty: it holds nothing to score.")
        texts = TextPairs([pair.source for pair in pairs], [pair.target for pair in pairs])
        return texts, [Origin(pair.file, pair.line) for pair in pairs]
