"""A fine-tuned BERT on a padded batch, as other runtimes expect one. It shares the weights."""

from torch import Tensor, arange, nn

from heedful.pipeline.networks.blocks import EncoderBlock, MultiHeadAttention
from heedful.pipeline.networks.heads import BertForClassification, BertForSpans, BertForTagging

FineTuned = BertForClassification | BertForSpans | BertForTagging


class PaddedBert(nn.Module):
    """For inference. The arguments are those of transformers, each (B, S)."""

    def __init__(self, network: FineTuned) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor
    ) -> tuple[Tensor, ...]:
        """(B, classes), (B, S, tags), or (B, S) logits of the start and of the end."""
        bert, visible = self.network.bert, attention_mask[:, None, None] != 0
        positions = bert.positions(arange(input_ids.size(1), device=input_ids.device))
        x = bert.norm(bert.words(input_ids) + bert.segments(token_type_ids) + positions)
        for block in bert.blocks:
            assert isinstance(block, EncoderBlock)
            x = block.around_attention.leave(x, _attended(block.attention, x, visible))
            x = block.around_feed_forward.leave(x, block.feed_forward(x))
        if isinstance(self.network, BertForClassification):
            return (self.network.in_label_units(self.network.logits(x[:, 0])),)
        logits = self.network.logits(x)
        return logits.unbind(-1) if isinstance(self.network, BertForSpans) else (logits,)


def _attended(attention: MultiHeadAttention, x: Tensor, visible: Tensor) -> Tensor:
    query, key, value = (
        attention.by_head(project(x)).transpose(1, 2)
        for project in (attention.query, attention.key, attention.value)
    )
    heads = nn.functional.scaled_dot_product_attention(query, key, value, visible)
    mixed: Tensor = attention.output(heads.transpose(1, 2).flatten(2))
    return mixed
