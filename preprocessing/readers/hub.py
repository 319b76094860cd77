"""Files of a data set on the Hugging Face Hub, fetched into the Hub's own cache."""

import glob
import re
from pathlib import Path

from heedful.preprocessing.errors import InputError

HUB_PREFIX = "hf://"

_ADDRESS = re.compile(r"hf://datasets/(?P<name>[^/]+/[^/@]+)(@(?P<revision>[^/]+))?/(?P<files>.+)")


def download(address: str) -> str:
    """Fetch what the address names, and return a glob for the local copies."""
    from huggingface_hub import snapshot_download

    parts = _ADDRESS.fullmatch(address.rstrip("/"))
    if parts is None:
        raise InputError(
            f"{address} does not name files of a data set. Give those of one split, as in "
            "hf://datasets/OWNER/NAME/data/train-*.parquet."
        )
    try:
        folder = snapshot_download(
            parts["name"],
            repo_type="dataset",
            revision=parts["revision"],
            allow_patterns=[parts["files"], f"{parts['files']}/*"],
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot fetch {address}: {str(error).splitlines()[0]}") from error
    return str(Path(glob.escape(folder), parts["files"]))
