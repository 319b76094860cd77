"""Files of a data set on the Hugging Face Hub, fetched into the Hub's own cache."""

import glob
import re
from pathlib import Path

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.hub_requests import REVISION, reason_for, revision_of

HUB_PREFIX = "hf://"

_ADDRESS = re.compile(rf"hf://datasets/(?P<name>[^/]+/[^/@]+)({REVISION})?/(?P<files>.+)")


def download(address: str) -> str:
    """Fetch what the address names, and return a glob for the local copies."""
    from huggingface_hub import HfApi, __version__, constants, snapshot_download

    parts = _ADDRESS.fullmatch(address.rstrip("/"))
    if parts is None:
        raise InputError(
            f"{address} does not name files of a data set. Give those of one split, as in "
            "hf://datasets/OWNER/NAME/data/train-*.parquet."
        )
    patterns = [each + inside for each in _for_fnmatch(parts["files"]) for inside in ("", "/*")]
    try:
        # Where the Hub is down, version 0 gives whatever part of the files is in its cache.
        if __version__.startswith("0.") and not constants.HF_HUB_OFFLINE:
            HfApi().dataset_info(parts["name"], revision=revision_of(parts))
        folder = snapshot_download(
            parts["name"], repo_type="dataset", revision=revision_of(parts), allow_patterns=patterns
        )
    except Exception as error:  # its transports have exceptions of their own
        raise InputError(f"Cannot fetch {address}: {reason_for(error)}") from error
    return str(Path(glob.escape(folder), parts["files"]))


def _for_fnmatch(pattern: str) -> list[str]:
    """The Hub matches by fnmatch, in which `**/` needs a folder. In a glob it may be none."""
    before, found, after = pattern.partition("**/")
    if not found:
        return [pattern]
    return [before + folders + rest for rest in _for_fnmatch(after) for folders in ("", "*/")]
