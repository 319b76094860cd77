"""The files of a model, in a folder or on the Hugging Face Hub."""

import re
from pathlib import Path

from heedful.preprocessing.errors import InputError

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def may_be_on_hub(name: str) -> bool:
    """`runs/typo` has the form of a Hub name, but where `runs` exists it is a wrong path."""
    path = Path(name)
    is_file_name = path.suffix in (".txt", ".json", ".ckpt", ".safetensors")
    return bool(_HUB_NAME.fullmatch(name)) and not is_file_name and not Path(path.parts[0]).exists()


def model_file(name: str, *choices: str) -> Path | None:
    """The first of these files that the folder or the Hub's model `name` has."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return next((folder / file for file in choices if (folder / file).is_file()), None)

    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    for file in choices:
        try:
            return Path(hf_hub_download(name, file))
        except EntryNotFoundError:  # also when there is no connection and no cached copy
            continue
        except (OSError, ValueError) as error:
            raise InputError(
                f"There is no folder at '{name}', and its {file} could not be fetched from the "
                f"Hub: {str(error).strip().splitlines()[0]}"
            ) from error
    return None
