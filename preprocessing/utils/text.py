"""Users' text on its way to a terminal or a page."""


def printable(text: str) -> str:
    """A control character in users' text must not reach a terminal or a page as one."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
