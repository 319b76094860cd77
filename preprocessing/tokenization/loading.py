"""A saved tokenizer.json, as the kind of vocabulary that it holds."""

from pathlib import Path

from tokenizers import Tokenizer

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization.marian import SENTENCEPIECE_KEY, MarianVocabulary
from heedful.preprocessing.tokenization.vocabulary import Vocabulary, fingerprint_of


def load_vocabulary(path: str | Path) -> Vocabulary:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        if text.lstrip("{ \r\n\t").startswith(f'"{SENTENCEPIECE_KEY}"'):
            return MarianVocabulary.from_str(text, str(path))
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # tokenizers raises nothing more exact
        raise InputError(f"Cannot read {path} as a tokenizer.json: {error}") from error
    return Vocabulary(tokenizer, str(path))


def load_recorded(path: Path, fingerprint: str, record: Path) -> Vocabulary:
    """The vocabulary that stored ids or weights refer to, by the `fingerprint` in `record`."""
    vocabulary = load_vocabulary(path)
    if fingerprint == vocabulary.fingerprint:
        return vocabulary
    # Another release of tokenizers may describe it anew, so the file's own words count too.
    if fingerprint != fingerprint_of(path.read_text(encoding="utf-8-sig")):
        raise InputError(
            f"{path} is not the vocabulary that {record} records, so the ids would mean other "
            "tokens. Restore it, or make the folder anew."
        )
    return vocabulary
