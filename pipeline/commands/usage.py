"""What --help prints. It imports nothing slow."""

from pathlib import Path

CONF = Path(__file__).resolve().parents[2] / "conf"

COMMANDS = {
    "demo": "prepare, train and show all three models, with no network",
    "check": "test the fast ops and a few training steps on this machine's devices",
    "prepare": "turn raw text into a prepared folder",
    "inspect": "show the records of a prepared folder",
    "train": "train a model, or go on with a stopped run",
    "evaluate": "score a model, as one JSON object",
    "translate": "translate a file or standard input, a line for each line",
    "predict": "classify, answer, tag, fill masks or embed with a BERT, as JSON Lines",
    "export": "write a model for another tool",
}

_EXAMPLES = """\
Examples:
  heedful demo
  heedful prepare task=translation source=train.en target=train.de out=data/en-de
  heedful train data=data/en-de out=runs/en-de model=transformer_tiny
  heedful translate checkpoint=runs/en-de input=news.en output=news.de

Settings are Hydra overrides, KEY=VALUE. Paths and column names are taken as typed.
`heedful COMMAND --help` lists a command's settings, and `--cfg job` prints their values."""


def overview() -> str:
    commands = "\n".join(f"  {name:<10} {purpose}" for name, purpose in COMMANDS.items())
    return f"Usage: heedful COMMAND [KEY=VALUE ...]\n\nCommands:\n{commands}\n\n{_EXAMPLES}"


def command_help(verb: str) -> str:
    """A command's root file opens with its examples, and comments on each setting."""
    heading, _, rest = (CONF / f"{verb}.yaml").read_text(encoding="utf-8").partition("\n\n")
    lines = [f"heedful {verb}: {COMMANDS[verb]}", ""]
    lines += [line[2:] for line in heading.splitlines()]
    if rest.startswith("defaults:"):
        groups, _, rest = rest.partition("\n\n")
        names = [line.strip(" -").partition(":")[0] for line in groups.splitlines()[1:]]
        lines += ["", "Presets:"]
        lines += [f"  {name}={'|'.join(presets(name))}" for name in names if presets(name)]
    if rest.strip():
        lines += ["", "Settings, with their defaults (??? must be given):"]
        lines += [f"  {line}" for line in rest.splitlines()]
    return "\n".join(lines)


def presets(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("[!_]*.yaml"))
