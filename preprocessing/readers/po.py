"""gettext catalogues. Their messages are English, unless the header says otherwise."""

from pathlib import Path

from heedful.preprocessing.readers.files import failures_as_messages
from heedful.preprocessing.readers.languages import language_of
from heedful.preprocessing.readers.lines import read_whole, without_false_breaks
from heedful.preprocessing.readers.records import LEFT_OUT, Entries

CREDITS = ("translator-credits", "translator_credits", "Your names", "Your emails")


def read_po(path: Path, encoding: str | None) -> Entries:
    """A message with plural forms gives two records: one, and many."""
    import polib

    text = without_false_breaks(read_whole(path, encoding))
    with failures_as_messages(path):
        catalogue = polib.pofile(f"{text}\n\n")  # a text that could be a path would be opened
    source, target = (
        (catalogue.metadata.get(key) or usual).lower().replace("_", "-")
        for key, usual in (("X-Source-Language", "en"), ("Language", "target"))
    )
    if target == "target" or language_of(source) == language_of(target):
        source, target = "source", "target"
    for entry in catalogue:
        reason = "unfinished" if entry.fuzzy or entry.obsolete else ""
        reason = "not_translatable" if entry.msgid in CREDITS else reason
        pairs = [(entry.msgid, entry.msgstr)]
        if forms := entry.msgstr_plural:
            one, many = (1, 3) if len(forms) == 6 else (0, 1)  # Arabic and Welsh begin with zero
            pairs = [(entry.msgid, forms.get(one, ""))]
            if len(forms) > 1:
                pairs.append((entry.msgid_plural, forms.get(many, "")))
        for message, translation in pairs:
            yield entry.linenum or 1, {source: message, target: translation, LEFT_OUT: reason}
