"""A folder for each class, in which each file is a text."""

from collections.abc import Iterator
from os.path import commonpath
from pathlib import Path

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, FileLayout
from heedful.preprocessing.readers.annotations import Annotation
from heedful.preprocessing.readers.columns import is_position
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.lines import read_whole, without_false_breaks
from heedful.preprocessing.readers.tables import open_table

_SPLITS = {"train", "test", "dev", "val", "valid", "validation"}
_UNLABELLED = {"unsup", "unlabeled", "unlabelled"}
_FILES_TO_JUDGE = 5


def classes_of_files(pattern: str, text: str | None, encoding: str | None) -> dict[Path, str]:
    """Each file's class, or "" for none. Nothing, if they are tables, which have a `text`."""
    files, root = find_files(pattern), Path(pattern).expanduser()
    if not root.is_dir():
        root = Path(commonpath([file.absolute().parent for file in files]))
    folders = {file: file.absolute().parent.relative_to(root.absolute()).parts for file in files}
    below = [file for file in files if folders[file]]
    if not below or any(detect_format(file, None, encoding) for file in below[:_FILES_TO_JUDGE]):
        return {}
    if all(_is_table(file, text, encoding) for file in below[:_FILES_TO_JUDGE]):
        return {}
    for file in below:
        if len(folders[file]) > 1 or folders[file][0].lower() in _SPLITS:
            raise InputError(
                f"{file} is no table, and does not lie in a folder for its class right within "
                f"{root}. Give the folder of one split, which holds those of the classes."
            )
    names = {file: "".join(parts) for file, parts in folders.items()}
    return {file: "" if name.lower() in _UNLABELLED else name for file, name in names.items()}


def read_class_folders(
    pattern: str, classes: dict[Path, str], encoding: str | None, account: Account
) -> Iterator[Annotation]:
    account.add_layout(FileLayout(file=pattern, format="a folder for each class"))
    for file, name in classes.items():
        if name:
            text = without_false_breaks(read_whole(file, encoding)).strip()
            yield Annotation([text], [name], str(file), 1)
        else:
            account.drop("no_label", str(file), 1)


def _is_table(file: Path, text: str | None, encoding: str | None) -> bool:
    if text is not None and open_table(file, None, encoding, [text]).has_columns([text]):
        return True
    table = open_table(file, None, encoding)  # with names, any commas would part cells
    is_asked_for = text is not None and is_position(text) and table.layout.format == "tsv"
    return len(table.names) > 1 and (is_asked_for or bool(table.sample(0)))
