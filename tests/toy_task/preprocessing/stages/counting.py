"""A toy task: a text, and how many of something it mentions."""

from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from heedful.preprocessing.readers.tables import read_table
from heedful.preprocessing.stages.labelled import Encoded, LabelledStage


class Counted(NamedTuple):
    text: str
    count: int


@dataclass(kw_only=True)
class CountingStage(LabelledStage):
    task = "counting"
    columns = ("text", "count_column")
    record_type = Counted
    valid_schema = pa.schema([("text", pa.string()), ("count", pa.int32())])

    text: str = "text"
    count_column: str = "count"

    def to_train_on(self, draft):
        return self.to_score(self.input, draft.info, draft)

    def to_score(self, pattern, info, account):
        columns = {setting: getattr(self, setting) for setting in self.columns}
        for (text, count), _, _ in read_table(pattern, columns, account=account):
            yield Counted(text, int(count))

    def texts(self, record):
        return [record.text]

    def target_fields(self, info):
        return [pa.field("count", pa.int32())]

    def encode(self, vocabulary, info, records):
        encoded = Encoded()
        for text, count in records:
            encoded.add(
                vocabulary.template.fit(vocabulary.encode([text]), self.max_length)[0], count
            )
        return encoded
