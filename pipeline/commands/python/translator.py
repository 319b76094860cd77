"""The public translator, which also reads and writes files as `heedful translate` does."""

from pathlib import Path
from typing import Unpack

from heedful.pipeline.commands.output.files import refuse_to_replace
from heedful.pipeline.commands.output.translations import Files, FileTranslator
from heedful.pipeline.inference import translator


class Translator(translator.Translator):
    """Either kind of translator. Make one with `Translator.load`."""

    def translate_file(
        self,
        input: str | Path,
        output: str | Path,
        *,
        format: str | None = None,
        text: str | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        overwrite: bool = False,
        **options: Unpack[translator.Options],
    ) -> None:
        """What `heedful translate input= output=` writes."""
        files = Files(input=str(input), output=str(output), overwrite=overwrite, format=format)
        files.text, files.header, files.encoding = text, header, encoding
        read = map(str, filter(None, [input, options.get("glossary")]))
        checkpoints = [self._engine.model.origin]
        refuse_to_replace(files.output, *read, checkpoints=checkpoints, overwrite=overwrite)
        FileTranslator(*self._set_up(options), files).write(files.checked_format())
