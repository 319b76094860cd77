"""The one place that knows what the name of a network means."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, get_type_hints

from heedful.pipeline.discovery import subclasses_beside
from heedful.pipeline.networks.bert import Bert, BertConfig
from heedful.pipeline.networks.bert_relatives import DistilBertConfig, RobertaConfig
from heedful.pipeline.networks.config import NetworkConfig
from heedful.pipeline.networks.heads.base import Head, HeadConfig
from heedful.pipeline.networks.modernbert import ModernBert, ModernBertConfig
from heedful.pipeline.networks.network import Network
from heedful.pipeline.networks.own import OwnConfig, build_own, is_class_path
from heedful.pipeline.networks.recurrent import RecurrentConfig
from heedful.pipeline.networks.recurrent_variants import recurrent_translator
from heedful.pipeline.networks.transformer import Transformer, TransformerConfig
from heedful.pipeline.schema import as_dict, checked
from heedful.preprocessing.errors import InputError


class Family(NamedTuple):
    config_type: type[NetworkConfig]
    build: Callable[[Any], Any]


FAMILIES = {
    "recurrent": Family(RecurrentConfig, recurrent_translator),
    "transformer": Family(TransformerConfig, Transformer),
    "bert": Family(BertConfig, Bert),
    "roberta": Family(RobertaConfig, Bert),
    "xlm-roberta": Family(RobertaConfig, Bert),
    "distilbert": Family(DistilBertConfig, Bert),
    "modernbert": Family(ModernBertConfig, ModernBert),
}


def all_heads() -> list[type[Head]]:
    return subclasses_beside(Head)


@dataclass(frozen=True)
class Architecture:
    """All that it takes to build a network. Its name is FAMILY, or FAMILY_HEAD."""

    family: str  # a key of FAMILIES, or the path of a user's class
    config: NetworkConfig
    head: type[Head] | None = None
    head_config: HeadConfig = dataclasses.field(default_factory=HeadConfig)

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Architecture":
        """From the keys of `model=`, which are also those that a folder stores."""
        values = dict(settings)
        family, head = parse_name(values.pop("network", None))
        head_type = head.config_type if head else HeadConfig
        of_head = {
            f.name: values.pop(f.name) for f in dataclasses.fields(head_type) if f.name in values
        }
        config = checked(_family(family).config_type, values, "model.")
        return cls(family, config, head, checked(head_type, of_head, "model."))

    @classmethod
    def stored(cls, settings: Mapping[str, Any]) -> "Architecture":
        """A folder may hold a switch as typed, such as `no`, which was then built as true."""
        hints = get_type_hints(_family(parse_name(settings.get("network"))[0]).config_type)
        return cls.of({k: bool(v) if hints.get(k) is bool else v for k, v in settings.items()})

    @property
    def name(self) -> str:
        return f"{self.family}_{self.head.name}" if self.head else self.family

    def as_dict(self) -> dict[str, Any]:
        return {"network": self.name, **as_dict(self.config), **as_dict(self.head_config)}

    def changed(self, **settings: Any) -> "Architecture":
        return replace(self, config=replace(self.config, **settings))

    def build(self) -> Network:
        try:
            network = _family(self.family).build(self.config)
        except (ValueError, TypeError, RuntimeError, MemoryError) as error:  # or it is too large
            raise InputError(f"The model's settings do not make a network: {error}") from error
        built: Network = self.head(network, self.head_config) if self.head else network
        return built


def parse_name(name: object) -> tuple[str, type[Head] | None]:
    if not isinstance(name, str):
        raise InputError("The model's settings need a network, or a _target_ for your own.")
    if name in FAMILIES or is_class_path(name):
        return name, None
    family, _, head = name.partition("_")
    heads = {each.name: each for each in all_heads()}
    if family not in FAMILIES or head not in heads:
        raise InputError(
            f"This heedful has no network '{name}'. It has: {', '.join(FAMILIES)}. If a later one "
            "made the model, upgrade heedful."
        )
    return family, heads[head]


def _family(name: str) -> Family:
    return FAMILIES.get(name) or Family(OwnConfig, partial(build_own, name))
