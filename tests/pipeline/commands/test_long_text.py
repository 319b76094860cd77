import json


def test_a_text_of_any_length_is_read_as_its_start_is(heedful, tuned, tmp_path):
    checkpoint, results = f"checkpoint={tuned('classification')}", []
    for words in 60, 200_000:
        table = tmp_path / f"{words}.csv"
        table.write_text(f'text,animal\n"the bee, {"and " * words}",bee\nthe fly,fly\n')
        predicted = heedful.attempt("predict", checkpoint, f"input={table}")
        assert "line 2 has" in predicted.err and "is cut" in predicted.err
        scores = json.loads(heedful("evaluate", checkpoint, f"input={table}"))
        results.append((predicted.out, scores["loss"]))
    assert results[0] == results[1] and results[0][0].count("\n") == 2
