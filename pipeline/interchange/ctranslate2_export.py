"""The Transformer, as a folder that `ctranslate2.Translator` opens."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from heedful.pipeline.interchange.config_file import CONFIG_FILE, stored_config
from heedful.pipeline.model import Model
from heedful.pipeline.networks.seq2seq import ALIGNING_LAYER
from heedful.pipeline.networks.transformer import (
    DecoderBlock,
    EncoderBlock,
    Transformer,
    positional_encoding,
)
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization.marian import SPLITTER_FILES, MarianVocabulary
from heedful.preprocessing.tokenization.template import (
    BERT_SPECIALS,
    MARIAN_TARGET,
    TRANSLATION_SPECIALS,
)
from heedful.preprocessing.tokenization.vocabulary import TARGET_TOKENIZER_FILE, TOKENIZER_FILE

POSITIONS = 1_024  # the longest input that CTranslate2 takes by default
NEVER = -1e4  # a logit's bias, for the tokens that our search bans


def export_ctranslate2(model: Model, out: Path, *, int8: bool = False) -> None:
    network = model.network
    if type(network) is not Transformer:  # a subclass may compute something else
        raise InputError(
            f"CTranslate2 runs Transformer translators, and {model.origin} is a "
            f"{model.architecture.name} network."
        )
    try:
        from ctranslate2.specs import Activation, TransformerSpec
    except ImportError:
        raise InputError("This export needs: pip install 'heedful[ctranslate2]'") from None
    layers = network.config.encoder_layers, network.config.decoder_layers
    activation = Activation[network.config.activation.upper()]
    spec = TransformerSpec.from_config(
        layers,
        network.config.heads,
        pre_norm=network.config.pre_norm,
        activation=activation,
        alignment_layer=max(ALIGNING_LAYER, -layers[1]),
        alignment_heads=0,  # all
    )
    with torch.no_grad():
        _set_weights(spec, model, network)
    source, target = model.vocabulary, model.target_vocabulary
    spec.register_source_vocabulary(source.tokens(range(len(source))))
    spec.register_target_vocabulary(target.tokens(range(len(target))))
    config = spec.config
    config.bos_token, config.eos_token = target.tokens([target.start_id, target.end_id])
    config.decoder_start_token, config.unk_token = target.tokens([target.start_id, target.unk_id])
    config.add_source_bos, config.add_source_eos = bool(source.template.before), True
    config.add_attribute("heedful", {"settings": model.settings, "info": model.info})
    spec.validate()
    spec.optimize("int8" if int8 else None)
    spec.save(str(out))
    source.save(out / TOKENIZER_FILE)
    if target is not source:
        target.save(out / TARGET_TOKENIZER_FILE)
    for name, side in zip(SPLITTER_FILES, (source, target), strict=True):
        if isinstance(side, MarianVocabulary):  # for programs that split with sentencepiece
            (out / name).write_bytes(side.splitter)


def files_of_ctranslate2(folder: Path) -> list[str]:
    """What this export wrote in a folder. CTranslate2's own converters use other start tokens."""
    config, starts = stored_config(folder), (TRANSLATION_SPECIALS.start, BERT_SPECIALS.start)
    framed = config.get("add_source_bos") and config.get("decoder_start_token") in starts
    is_marian = "heedful" in config and config.get("decoder_start_token") == MARIAN_TARGET.start
    if not ((framed or is_marian) and (folder / TOKENIZER_FILE).is_file()):
        return []
    two = ["source_vocabulary.json", "target_vocabulary.json", TARGET_TOKENIZER_FILE]
    vocabularies = ["shared_vocabulary.json", *(two if (folder / two[0]).is_file() else ())]
    vocabularies += [TARGET_TOKENIZER_FILE, *SPLITTER_FILES] if is_marian else []
    return [CONFIG_FILE, "model.bin", TOKENIZER_FILE, *dict.fromkeys(vocabularies)]


def _set_weights(spec: Any, model: Model, network: Transformer) -> None:
    embeddings, vocabulary = network.embeddings, model.target_vocabulary
    spec.encoder.embeddings[0].weight = _array(embeddings.source_weight)
    spec.decoder.embeddings.weight = _array(embeddings.target.weight)
    spec.decoder.projection.weight = _array(embeddings.output_weight)
    spec.decoder.projection.bias = _array(embeddings.output_bias)
    spec.decoder.projection.bias[[vocabulary.pad_id, vocabulary.start_id]] = NEVER
    # CTranslate2's own encoding has all sines first, where ours may interleave them with cosines.
    length = max(POSITIONS, model.max_length)
    positions = positional_encoding(length, embeddings.output_weight, network.config.sines_first)
    for side, blocks, norm in (
        (spec.encoder, network.encoder, network.encoder_norm),
        (spec.decoder, network.decoder, network.decoder_norm),
    ):
        side.scale_embeddings = network.config.scaled_embeddings
        side.position_encodings.encodings = _array(positions)
        if isinstance(norm, nn.LayerNorm):
            _set_norm(side, norm)
        for layer, block in zip(side.layer, blocks, strict=True):
            assert isinstance(block, EncoderBlock | DecoderBlock)
            _set_block(layer, block)


def _set_block(layer: Any, block: EncoderBlock | DecoderBlock) -> None:
    own = block.attention
    _set_linear(layer.self_attention.linear[0], own.query, own.key, own.value)
    _set_linear(layer.self_attention.linear[1], own.output)
    _set_norm(layer.self_attention, block.around_attention.norm)
    if isinstance(block, DecoderBlock):
        cross = block.cross_attention
        _set_linear(layer.attention.linear[0], cross.query)
        _set_linear(layer.attention.linear[1], cross.key, cross.value)
        _set_linear(layer.attention.linear[2], cross.output)
        _set_norm(layer.attention, block.around_cross.norm)
    _set_linear(layer.ffn.linear_0, block.feed_forward.expand)
    _set_linear(layer.ffn.linear_1, block.feed_forward.contract)
    _set_norm(layer.ffn, block.around_feed_forward.norm)


def _set_linear(spec: Any, *parts: nn.Linear) -> None:
    spec.weight = _array(torch.cat([part.weight for part in parts]))
    spec.bias = _array(torch.cat([part.bias for part in parts]))


def _set_norm(owner: Any, norm: nn.LayerNorm) -> None:
    owner.layer_norm.gamma, owner.layer_norm.beta = _array(norm.weight), _array(norm.bias)


def _array(tensor: Tensor) -> Any:
    return tensor.detach().numpy().copy()
