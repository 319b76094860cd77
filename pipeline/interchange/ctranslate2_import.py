"""Our export to CTranslate2, as a model that translates and scores."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from heedful.pipeline.interchange.config_file import stored_config
from heedful.pipeline.interchange.ctranslate2_export import files_of_ctranslate2
from heedful.pipeline.model import Model
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.networks.seq2seq import TranslatorConfig
from heedful.pipeline.schema import Precision
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization.loading import load_vocabulary
from heedful.preprocessing.tokenization.vocabulary import (
    TARGET_TOKENIZER_FILE,
    TOKENIZER_FILE,
)

# For an export that does not record those of its model.
_SETTINGS = {"max_length": 256, "header": None, "source_column": None, "target_column": None}


class Exported(nn.Module):
    """It stands where a model's network does. CTranslate2 holds the weights."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        super().__init__()
        self.folder, config = folder, stored_config(folder)
        self.adds = int(config["add_source_bos"]), int(config["add_source_eos"])  # to each source
        self.place = nn.Parameter(torch.empty(0, device=device))
        self.translator = self.opened()

    def opened(self, seed: int | None = None) -> Any:
        """A `ctranslate2.Translator`. Its thread takes the seed once, as it first samples."""
        try:
            import ctranslate2
        except ImportError:
            raise InputError(f"{self.folder} needs: pip install 'heedful[ctranslate2]'") from None
        if seed is not None:
            ctranslate2.set_random_seed(seed)
        device = self.place.device
        return ctranslate2.Translator(
            str(self.folder),
            device.type,
            device_index=device.index or 0,
            intra_threads=torch.get_num_threads(),
        )


def import_ctranslate2(folder: Path, device: torch.device, precision: Precision | None) -> Model:
    if precision not in (None, "32-true"):
        raise InputError(
            f"precision={precision} does not apply to the CTranslate2 export {folder}, which runs "
            "as it was exported."
        )
    names = [TOKENIZER_FILE, *{TARGET_TOKENIZER_FILE}.intersection(files_of_ctranslate2(folder))]
    vocabularies = [load_vocabulary(folder / name) for name in names if (folder / name).is_file()]
    ours = stored_config(folder).get("heedful", {})
    config = TranslatorConfig(vocab_size=len(vocabularies[-1]), width=1)
    return Model(
        task="translation",
        architecture=Architecture("ctranslate2", config),
        network=Exported(folder, device),
        vocabulary=vocabularies[0],
        target_vocabulary=vocabularies[-1],
        settings=_SETTINGS | ours.get("settings", {}),
        info=ours.get("info", {}),
        origin=str(folder),
    )
