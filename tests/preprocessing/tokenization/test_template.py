import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from heedful.preprocessing.tokenization.template import Template

TEMPLATES = st.sampled_from(
    [
        Template(before=(1,), between=(2,), after=(2,)),
        Template(before=(1,), between=(2, 2), after=(2,)),
        Template(before=(), between=(2,), after=(2,)),
    ]
)
TEXT = st.lists(st.integers(5, 99), max_size=6)


@settings(derandomize=True, deadline=None)
@given(TEMPLATES, st.lists(st.tuples(TEXT, TEXT), min_size=1), st.sampled_from([1, 2]))
def test_framing_many_records_at_once_equals_framing_each(template, pairs, texts):
    source = np.array([id_ for pair in pairs for text in pair for id_ in text], np.int32)
    lengths = np.array([[len(text) for text in pair] for pair in pairs])
    starts = lengths.cumsum().reshape(-1, 2) - lengths
    framed = template.frame_flat(source, *list(zip(starts.T, lengths.T, strict=True))[:texts])
    records = [template.frame(*pair[:texts]) for pair in pairs]
    assert framed.tokens.tolist() == [id_ for record in records for id_ in record]
    assert framed.lengths.tolist() == list(map(len, records))
    segments = template.segment_ids_flat(lengths[:, 0], framed.lengths)
    assert segments.tolist() == [n for record in records for n in template.segment_ids(record)]
