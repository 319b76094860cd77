"""Tokens that a model's author added, such as `[E1]`. In a text they stay whole."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tokenizers import Tokenizer

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization.vocabulary import Vocabulary

_FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}


def with_added_tokens(
    vocabulary: Vocabulary, rules: Mapping[str, Any], added: Mapping[str, int], name: str
) -> Vocabulary:
    """`rules` is a tokenizer_config.json and `added` an added_tokens.json.

    A vocabulary spells out what is marked as special, so only its own special tokens keep the mark.
    """
    tokenizer, own = vocabulary.tokenizer, vocabulary.specials.all
    special = set(_named_as_special(rules))
    description = json.loads(tokenizer.to_str())
    ids = {token: tokenizer.token_to_id(token) for token in special}
    tokens: dict[int, dict[str, Any]] = {i: {"content": t} for t, i in ids.items() if i is not None}
    tokens |= {id_: {"content": t, "normalized": t not in special} for t, id_ in added.items()}
    tokens |= {int(id_): token for id_, token in rules.get("added_tokens_decoder", {}).items()}
    tokens = {id_: token for id_, token in tokens.items() if token["content"] not in own}
    tokens |= {token["id"]: token for token in description["added_tokens"]}
    listed: list[dict[str, Any]] = [
        {"id": id_, "content": token["content"], "special": token["content"] in own}
        | {flag: bool(token.get(flag, default)) for flag, default in _FLAGS.items()}
        for id_, token in sorted(tokens.items())
    ]
    if listed == description["added_tokens"]:
        return vocabulary
    try:
        tokenizer = Tokenizer.from_str(json.dumps(description | {"added_tokens": listed}))
    except Exception as error:  # tokenizers raises nothing more exact
        raise ValueError(error) from error
    for token in listed:
        if tokenizer.token_to_id(token["content"]) != token["id"]:
            raise InputError(
                f"{name} gives the added token {token['content']!r} an id that does not follow on "
                "from those of its vocabulary."
            )
    return Vocabulary(tokenizer, name)


def _named_as_special(rules: Mapping[str, Any]) -> Iterator[str]:
    named = [value for key, value in rules.items() if key.endswith("_token")]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        listed = rules.get(key) or []
        named += listed.values() if isinstance(listed, dict) else listed
    for token in named:
        if isinstance(content := token.get("content") if isinstance(token, dict) else token, str):
            yield content
