"""Fonts for labels in any script. matplotlib's own has no Chinese, among others."""

import logging
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

log = logging.getLogger(__name__)

DEFAULT_FAMILY = "DejaVu Sans"


class Fonts:
    """The installed fonts that labels have needed so far. matplotlib tries them in turn."""

    def __init__(self) -> None:
        self.families = [DEFAULT_FAMILY]
        self._covered = _characters(font_manager.findfont(DEFAULT_FAMILY))
        self._lacking: set[str] = set()

    def legible(self, label: str) -> str:
        """The label, with a character that no installed font has as its code point."""
        for character in label:
            if character not in self._covered and character not in self._lacking:
                self._find(character)
        return "".join(
            c if c in self._covered and c.isprintable() else f"<U+{ord(c):04X}>" for c in label
        )

    def _find(self, character: str) -> None:
        for file in _installed():
            if character in (characters := _characters(file)):
                try:  # matplotlib's own list is cached, and misses a font installed since
                    font_manager.fontManager.addfont(file)
                except (RuntimeError, NotImplementedError):  # such as a bitmap font
                    continue
                self.families.append(FT2Font(file).family_name)
                self._covered |= characters
                return
        if not self._lacking:
            log.warning(
                f"No installed font has {character!r}, so the pictures show its code point. "
                "Install one, such as Noto Sans CJK (fonts-noto-cjk) for Chinese."
            )
        self._lacking.add(character)


@cache
def _installed() -> list[str]:
    """Plain sans-serif faces first."""
    wishes = ("sans", "regular")
    files = sorted(font_manager.findSystemFonts())
    return sorted(files, key=lambda file: [wish not in file.lower() for wish in wishes])


@cache
def _characters(file: str) -> frozenset[str]:
    try:
        return frozenset(map(chr, FT2Font(file).get_charmap()))
    except (OSError, RuntimeError):
        return frozenset()
