"""A vocabulary that many tasks use."""

import tempfile
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from heedful.preprocessing.tokenization.loading import load_vocabulary
from heedful.preprocessing.tokenization.vocabulary import TOKENIZER_FILE, Vocabulary


class SharedVocabulary:
    """It travels as a path. A worker loads it once, so its cache of words outlasts a task."""

    def __init__(self, vocabulary: Vocabulary, scratch: Path) -> None:
        self.vocabulary, self._scratch = vocabulary, scratch

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (self._file,)

    @cached_property
    def _file(self) -> Path:
        file = Path(tempfile.mkdtemp(dir=self._scratch), TOKENIZER_FILE)
        self.vocabulary.save(file)
        return file


@lru_cache(2)
def _load(file: Path) -> SharedVocabulary:
    return SharedVocabulary(load_vocabulary(file), file.parent)
