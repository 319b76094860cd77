import json
import shutil


def test_a_model_that_was_stored_before_windows_reads_only_the_start(heedful, tuned, tmp_path):
    shutil.copytree(tuned("classification") / "model", tmp_path / "model")
    config = json.loads((tmp_path / "model/config.json").read_text())
    del config["settings"]["windows"]
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    checkpoint, results = f"checkpoint={tmp_path}/model", []
    for words in 60, 200_000:
        table = tmp_path / f"{words}.csv"
        table.write_text(f'text,animal\n"the bee, {"and " * words}",bee\nthe fly,fly\n')
        predicted = heedful.attempt("predict", checkpoint, f"input={table}")
        assert "line 2 has" in predicted.err and "is cut" in predicted.err
        scores = json.loads(heedful("evaluate", checkpoint, f"input={table}"))
        results.append((predicted.out, scores["loss"]))
    assert results[0] == results[1] and results[0][0].count("\n") == 2
