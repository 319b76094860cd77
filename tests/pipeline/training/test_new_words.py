import pytest
from torch.testing import assert_close

from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.tasks.pretraining import PretrainingTask
from heedful.pipeline.tasks.translation import TranslationTask
from heedful.pipeline.training.initialising.new_model import architecture_for, new_model
from heedful.preprocessing.storage.prepared import PreparedFolder


@pytest.mark.parametrize("name", ["bert", "gru"])
def test_a_new_word_starts_as_the_mean_of_its_pieces(heedful, trained, texts, name, tmp_path):
    task, files = TranslationTask, [f"source={texts}/test.en", f"target={texts}/test.de"]
    if name == "bert":
        task, files = PretrainingTask, [f"input={texts}/documents.txt", "max_length=32"]
    (tmp_path / "words").write_text("dogcat\n")
    files += f"vocabulary={trained(name)}", f"add_tokens={tmp_path}/words", f"out={tmp_path}/data"
    heedful("prepare", f"task={task.stage.task}", *files)
    data, init = PreparedFolder.open(tmp_path / "data"), load_model(trained(name))
    model = new_model(task, data, architecture_for(task, data, {}, init), init, seed=0)
    (pieces,), grown = init.vocabulary.encode(["dogcat"]), []
    assert len(pieces) > 1 and "add_tokens" not in model.settings
    for key, old in init.network.state_dict().items():
        new = model.network.state_dict()[key]
        assert new[: len(old)].equal(old)
        if len(new) > len(old):
            assert_close(new[len(old) :], sum(old[id_] for id_ in pieces)[None] / len(pieces))
            grown.append(key)
    assert len(grown) == 2  # the embeddings and the output's bias
