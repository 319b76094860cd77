"""What BERT's tasks share: an encoder that fits the data, under the task's head."""

from dataclasses import replace

from heedful.pipeline.networks.bert import BertConfig
from heedful.pipeline.networks.heads.base import Head, HeadConfig
from heedful.pipeline.networks.registry import Architecture
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder


def with_head(
    base: Architecture, data: PreparedFolder, head: type[Head], config: HeadConfig, *, pairs: bool
) -> Architecture:
    encoder = base.config
    if not isinstance(encoder, BertConfig):
        raise InputError(
            f"{data.path} holds {data.task} data, which needs a BERT: model=bert_tiny, "
            "bert_mini, bert_small, bert_base or bert_large, or modern_tiny and its like."
        )
    if pairs and encoder.segment_types == data.vocabulary.template.second_segment == 1:
        raise InputError("Sentence pairs need model.segment_types of at least 2.")
    return replace(base, head=head, head_config=config).changed(
        vocab_size=max(encoder.vocab_size, len(data.vocabulary)),
        max_positions=max(encoder.max_positions, data.settings["max_length"]),
    )
