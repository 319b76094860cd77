"""The largest input that we take. Each limit is far above real data; docs/inputs.md lists them."""

MAX_LINE_CHARACTERS = 16_000_000  # also of a table's row: one record may hold a whole book
MAX_SENTENCE_CHARACTERS = 100_000  # a side of a pair, or what is encoded at once
MAX_JSON_CHARACTERS = (
    256_000_000  # a file that is one JSON value, or one text, has to be held in memory
)
MAX_HELD_CHARACTERS = 8_000_000  # of validation or test text; the rest is matched only as written
MAX_WORKBOOK_BYTES = 1_000_000_000  # unpacked
MAX_SHEET_ROWS = 1_048_576  # Excel's own limit
MAX_NESTING = 100
MAX_EXPANSION = 400  # of any stretch of a compressed file; text expands 3 to 10 times
MAX_JSON_DENSITY = 10  # values for each byte of a compressed file; real data has 1 at most
MAX_REAL_LABEL = 1e150  # its square must fit a float
MAX_LENGTH = 32_768  # tokens in a record: masking packs a position into 16 bits
MAX_POOLED_TOKENS = 8_192  # in the windows of a training record, which one pass must hold
MAX_VOCABULARY = 2_000_000
MAX_LABELS = 100_000  # scoring holds a probability of each label for each text
