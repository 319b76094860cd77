"""ModernBERT's tokenizer: byte-level BPE, as RoBERTa's is, with BERT's special tokens.

Its own rules give a word that is already split no space before it, which it had in pretraining.
Those that we read get one, and carry a step that changes nothing as the mark of that.
"""

from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer, pre_tokenizers, processors

# In an exported tokenizer_config.json: add_prefix_space is there for words that are already split.
FOR_WORDS = "prefix_space_is_for_words"


def adapt(tokenizer: Tokenizer, config: Mapping[str, Any], rules: Mapping[str, Any]) -> None:
    """For the config.json and tokenizer_config.json of a model. A tagger reads as it was taught."""
    splitter = tokenizer.pre_tokenizer
    if config.get("model_type") != "modernbert" or not isinstance(
        splitter, pre_tokenizers.ByteLevel
    ):
        return
    if FOR_WORDS in rules:
        splitter.add_prefix_space = False
    tags = any(
        name.endswith("ForTokenClassification") for name in config.get("architectures") or []
    )
    if (rules.get("add_prefix_space") or not tags) and not spaces_words(tokenizer):
        framing = [] if tokenizer.post_processor is None else [tokenizer.post_processor]
        mark = processors.ByteLevel(trim_offsets=False)
        tokenizer.post_processor = processors.Sequence([mark, *framing])


def spaces_words(tokenizer: Tokenizer) -> bool:
    steps = tokenizer.post_processor
    return isinstance(steps, processors.Sequence) and b'"ByteLevel"' in steps.__getstate__()
