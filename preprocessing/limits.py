"""The largest input that we take. Each limit is far above real data; docs/inputs.md lists them."""

MAX_LINE_CHARACTERS = 16_000_000  # JSON Lines may hold a whole book on one line
MAX_SENTENCE_CHARACTERS = 100_000  # one side of a pair, or one text of a labelled record
MAX_JSON_CHARACTERS = 256_000_000  # a file that is one JSON value has to be held in memory
MAX_NESTING = 100
MAX_LENGTH = 32_768  # tokens in a record: masking packs a position into 16 bits
MAX_VOCABULARY = 2_000_000
