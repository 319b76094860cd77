"""New words for a vocabulary, as `add_tokens=` lists them. The earlier ids keep their meaning."""

import json
import logging
import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from tokenizers import AddedToken, Tokenizer, models

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_VOCABULARY
from heedful.preprocessing.readers.files import find_files, place
from heedful.preprocessing.readers.lines import read_lines
from heedful.preprocessing.tokenization.marian import MarianVocabulary, language_tag
from heedful.preprocessing.tokenization.training import is_unspaced
from heedful.preprocessing.tokenization.vocabulary import WORD_MARK, Vocabulary

log = logging.getLogger(__name__)

_LONGEST_WORD = 100


def read_words(pattern: str, encoding: str | None) -> list[str]:
    words = []
    for path in find_files(pattern):
        for number, line in enumerate(read_lines(path, encoding), 1):
            word = line.strip()
            if "\t" in word or len(word) > _LONGEST_WORD:
                raise InputError(
                    f"{place(path, number)} is not one entry. add_tokens= takes a word or a term "
                    f"on each line, with no tab and of at most {_LONGEST_WORD} characters."
                )
            words += [" ".join(word.split())] if word else []
    if not words:
        raise InputError(f"add_tokens={pattern} is empty. Give a word or a term on each line.")
    return list(dict.fromkeys(words))


def extended(vocabulary: Vocabulary, words: list[str]) -> Vocabulary:
    """With an entry for each word that is several tokens, or an unknown one."""
    new = [
        word
        for word, ids in zip(words, _ids_of(vocabulary, words), strict=True)
        if (len(ids) > 1 or ids == [vocabulary.unk_id]) and not _is_special(vocabulary, word)
    ]
    if len(vocabulary) + len(new) > MAX_VOCABULARY:
        raise InputError(f"add_tokens= takes the vocabulary past {MAX_VOCABULARY:,} entries.")
    if not new:
        found = vocabulary
    elif isinstance(vocabulary, MarianVocabulary):
        found = _with_sentence_pieces(vocabulary, new)
    elif vocabulary.is_bert:
        found = _with_added_tokens(vocabulary, new)
    else:
        found = _with_entries(vocabulary, new)
    found.family, found.positions = vocabulary.family, vocabulary.positions
    found.checkpoint, found.languages = vocabulary.checkpoint, vocabulary.languages
    log.info(
        f"Words of add_tokens= that were not one token: {len(new):,} of {len(words):,}. The "
        f"vocabulary grows from {len(vocabulary):,} to {len(found):,} entries."
    )
    if parted := [w for w, ids in zip(new, _ids_of(found, new), strict=True) if len(ids) > 1]:
        log.warning(
            f"The vocabulary divides text before it looks for entries, so {len(parted):,} of "
            f"add_tokens= stay a token for each of their parts, such as {parted[0]!r}."
        )
    return found


def extends(new: Vocabulary, old: Vocabulary) -> bool:
    """Whether it is `old` with more words, or with none."""
    if new.fingerprint == old.fingerprint:
        return True
    if isinstance(new, MarianVocabulary) and isinstance(old, MarianVocabulary):
        has_rules = new.splitter.startswith(old.splitter) and new.is_target == old.is_target
    else:
        has_rules = type(new) is type(old) and len(new) > len(old) and _rules(new) == _rules(old)
    return has_rules and new.tokens(range(len(old))) == old.tokens(range(len(old)))


def pieces_of_new_entries(new: Vocabulary, old: Vocabulary) -> list[list[int]]:
    """For each id past those of `old`, the ids that its word had there."""
    tokens = new.tokens(range(len(old), len(new)))
    words = [token.replace(WORD_MARK, " ").strip() for token in tokens]
    space = old.tokenizer.token_to_id(WORD_MARK)  # which says nothing about a word
    return [[i for i in ids if i != space] or [old.unk_id] for ids in old.encode_words(words)]


def _ids_of(vocabulary: Vocabulary, words: list[str]) -> Iterator[list[int]]:
    """As within a text, where a Chinese word has no space before it."""
    space = vocabulary.tokenizer.token_to_id(WORD_MARK)
    for word, ids in zip(words, vocabulary.encode_words(words), strict=True):
        yield ids[1:] if is_unspaced(word) and ids[:1] == [space] else ids


def _is_special(vocabulary: Vocabulary, word: str) -> bool:
    """An entry would be found in a text, where a special token stays text."""
    normalized = vocabulary.normalized
    return normalized(word) in map(normalized, vocabulary.specials.all)


def _rules(vocabulary: Vocabulary) -> list[Any]:
    description = json.loads(vocabulary.to_str())
    return [description["normalizer"], description["pre_tokenizer"], description["model"]["type"]]


def _with_added_tokens(vocabulary: Vocabulary, words: list[str]) -> Vocabulary:
    """As transformers adds them, but only for whole words. One takes the space before it."""
    tokenizer = Tokenizer.from_str(vocabulary.to_str())
    flags = {"normalized": True, "lstrip": vocabulary.marks_word_starts}
    distinct = {vocabulary.normalized(word): word for word in words}.values()
    tokenizer.add_tokens([AddedToken(w, single_word=_needs_spaces(w), **flags) for w in distinct])
    return Vocabulary(tokenizer)


def _needs_spaces(word: str) -> bool:
    """Chinese words have none around them, and a marker such as [E1] need not."""
    return not is_unspaced(word) and (word[0].isalnum() or word[-1].isalnum())


def _with_entries(vocabulary: Vocabulary, words: list[str]) -> Vocabulary:
    """For ours, whose decoding is lossless. An added token would lose the spaces around it."""
    tokenizer, description = vocabulary.tokenizer, json.loads(vocabulary.to_str())
    if not (isinstance(tokenizer.model, models.BPE | models.WordLevel) and tokenizer.pre_tokenizer):
        raise InputError("add_tokens= cannot extend this kind of translation vocabulary.")
    model, is_bpe = description["model"], isinstance(tokenizer.model, models.BPE)
    split = tokenizer.pre_tokenizer.pre_tokenize_str
    parts = [part for word in words for part, _ in split(vocabulary.normalized(word))]
    unspaced = [part for part in parts if is_bpe and is_unspaced(part)]
    inner = [form for part in unspaced for form in (part.lstrip(WORD_MARK), part)]

    def add(entries: Iterable[str]) -> None:
        for entry in entries:
            model["vocab"].setdefault(entry, len(model["vocab"]))

    if inner:  # with no spaces around it, only merges can find a word
        add("".join(inner))
        tokenize = Tokenizer.from_str(json.dumps(description)).model.tokenize
        merges = _merges_that_join([[token.value for token in tokenize(part)] for part in inner])
        add(map("".join, merges))
        model["merges"] += merges
    add(parts)
    if is_bpe:
        model["ignore_merges"] = True  # a word that is an entry is taken whole
    return Vocabulary(Tokenizer.from_str(json.dumps(description)))


def _merges_that_join(words: list[list[str]]) -> list[tuple[str, str]]:
    """Further merges, in order, after which each of these runs of pieces is one."""
    ranks: dict[tuple[str, str], int] = {}
    for pieces in words:
        while pairs := list(pairwise(pieces)):
            pair = min(pairs, key=lambda each: ranks.get(each, math.inf))
            ranks.setdefault(pair, len(ranks))
            at = pairs.index(pair)
            pieces[at : at + 2] = ["".join(pair)]
    return list(ranks)


def _with_sentence_pieces(vocabulary: MarianVocabulary, words: list[str]) -> MarianVocabulary:
    """They go into the .spm file, so transformers splits alike. A new >>tag<< needs only an id."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    tags = [word for word in words if word == language_tag(word)]
    pieces = dict.fromkeys(
        WORD_MARK * (not is_unspaced(word)) + vocabulary.normalized(word)
        for word in words
        if word not in tags
    )
    processor, more = vocabulary.processor, ModelProto()
    for piece in pieces:
        if processor.IsUnknown(processor.PieceToId(piece)):
            more.pieces.add(piece=piece, type=ModelProto.SentencePiece.USER_DEFINED)
    splitter = vocabulary.splitter + more.SerializeToString()  # protobuf joins the two lists
    entries = dict.fromkeys([*vocabulary.entries, *tags, *pieces])
    return MarianVocabulary(splitter, list(entries), vocabulary.is_target, vocabulary.added)
