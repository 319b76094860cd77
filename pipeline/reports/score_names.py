"""What follows from a score's name. It imports nothing, so any layer above may ask."""

_SPELLINGS = {"bleu": "BLEU", "chrf": "chrF", "f1": "F1", "mlm": "MLM", "nsp": "NSP"}
_SPELLINGS |= {"mrr": "MRR", "ndcg": "nDCG"}
_SPELLINGS |= {name: name.title() for name in ("matthews", "pearson", "spearman")}


def is_loss(name: str) -> bool:
    """A loss is to be low. Any other score is to be high, and runs up to 100."""
    return name.endswith("loss")


def spelled(name: str, *, first: bool = False) -> str:
    """As in a sentence, or as its `first` words."""
    words = name.split("_")
    if first and words[0] not in _SPELLINGS:
        words[0] = words[0].capitalize()
    return " ".join(_SPELLINGS.get(word, word) for word in words)


def rounded(name: str, value: float) -> str:
    if not is_loss(name):
        return f"{value:.1f}"
    return f"{value:.3f}" if 0.01 <= abs(value) < 1_000 else f"{value:.3g}"
