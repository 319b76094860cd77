"""YAML files, and Hydra's own settings and flags."""

import re
from pathlib import Path

import hydra
import pytest
import yaml
from hydra.types import RunMode
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import heedful as public
from heedful.pipeline.commands.hydra.files import ConfigFiles, escaped
from heedful.pipeline.commands.hydra.internals import Loader, as_hydra_1_3


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Writes YAML files into a folder whose name Hydra's grammar cannot take."""
    monkeypatch.chdir(tmp_path)

    def with_files(**files):
        for name, text in files.items():
            file = Path("Zoë's (conf)", name.replace("__", "/") + ".yaml")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
        return "Zoë's (conf)"

    return with_files


@pytest.fixture
def shown(heedful):
    return lambda *arguments: yaml.safe_load(heedful("train", *arguments, "--cfg", "job"))


@pytest.mark.parametrize(
    ("name", "defaults"),
    [
        ("mine", "[train, {override model: gru}, _self_]"),
        ("mine", "[{override /model: gru}]"),
        ("train", "[{override model: gru}]"),
    ],
)
def test_a_file_gives_what_the_same_overrides_give(shown, folder, pair_data, name, defaults):
    text = f"defaults: {defaults}\ndata: {pair_data}\nout: runs/${{seed}}\nmodel: {{width: 8}}"
    flags = "--config-path", folder(**{name: text}), *[f"--config-name={name}"] * (name != "train")
    typed = f"data={pair_data}", "out=runs/3", "model=gru", "model.width=8", "seed=3"
    assert shown(*flags, "seed=3") == shown(*typed)


def test_one_file_serves_prepare_and_train(heedful, shown, folder, texts):
    text = (
        "defaults: [{override /task: translation}]\ndata: d\nout: r\n"
        f"prepare: {{source: {texts}/test.en, target: {texts}/test.de, out: '${{data}}'}}"
    )
    conf = folder(mine=text, experiment__sub__deep=f"# @package _global_\n{text}")
    heedful("prepare", "-cp", conf, "-cn", "mine.yaml", "++seed=1")
    assert shown("-cd", conf, "+experiment=sub/deep")["data"] == "d"
    folder(flat="defaults: [{override /task: translation}]\nsource: a.en")
    assert "source belongs under" in heedful.refuses("prepare", "-cp", conf, "-cn", "flat")


def test_a_runs_own_config_trains_it_again(heedful, trained, tmp_path):
    run = trained("gru")
    heedful("train", "-cp", run, "-cn", "config", f"out={tmp_path}", "trainer.max_steps=1")
    first, again = (yaml.safe_load((each / "config.yaml").read_text()) for each in (run, tmp_path))
    assert again["model"] == first["model"] and again["optimizer"] == first["optimizer"]


def test_a_runs_own_config_does_not_repeat_its_overwrite(shown, folder, trained):
    text = (trained("gru") / "config.yaml").read_text().replace("write: false", "write: true")
    conf = folder(config=text, mine=text.partition("\n")[2])
    assert not shown("-cp", conf, "-cn", "config")["overwrite"]
    assert shown("-cp", conf, "-cn", "config", "overwrite=true")["overwrite"]
    assert shown("-cp", conf, "-cn", "mine")["overwrite"]


@pytest.mark.parametrize(
    ("verb", "text", "message"),
    [
        ("train", "prepare:", "`prepare:` needs settings"),
        ("train", "hydra:", "`hydra:` needs settings"),
        ("train", "- seed", "mine.yaml holds a list"),
        ("prepare", "prepare: a.txt", "`prepare:` needs settings"),
        ("prepare", "task: translation", "override /task: translation"),
    ],
)
def test_a_file_of_the_wrong_shape_gets_a_message(heedful, folder, pair_data, verb, text, message):
    flags = "-cp", folder(mine=text), "-cn", "mine"
    assert message in heedful.refuses(verb, *flags, f"data={pair_data}", "out=run")


def test_one_file_has_hydras_private_names_and_they_are_still_there():
    """That file imports some. These are the ones that it reaches through an object."""
    files = Path(public.__file__).with_name("pipeline").rglob("*.py")
    private = [f.name for f in files if re.search(r"hydra\._|\.repository", f.read_text("utf-8"))]
    assert private == ["internals.py"]
    loader, theirs = Loader(None, None), hydra.version.getbase()
    with as_hydra_1_3():
        assert str(hydra.version.getbase()) == "1.3"
        assert {"task", "model"} <= loader.groups_of("train")
    assert hydra.version.getbase() == theirs
    assert loader.read("demo") == {"out": "heedful-demo"} and loader.read("nothing") is None


def test_two_plus_signs_change_nothing(shown, pair_data):
    typed = f"data={pair_data}", "out=a,b", "experiment=multi30k_transformer"
    typed += "trainer.max_steps=7", "init=x", "model.heads=2", "optimizer=sgd"
    plain = shown(*typed)
    assert plain["trainer"]["max_epochs"] is None and plain["model"]["heads"] == 2
    assert shown(*(f"++{each}" for each in typed)) == plain


def test_other_settings_can_refer_to_a_path_which_stays_as_typed(shown, pair_data):
    out, logger = r"a\${b}, (c)=é", "+loggers.x.dirs=[${out},${hydra:runtime.output_dir}]"
    config = shown(f"data={pair_data}", f"out={out}", logger)
    assert config["out"] == out and config["loggers"]["x"]["dirs"] == [out, out]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(["\\", "$", "${", "}", "a", "'"])).map("".join))
def test_escaped_text_is_read_back_as_it_was(text):
    assert OmegaConf.create({"key": escaped(text)}).key == text


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("hydra.run.dir=x", "hydra.run.dir. Give the folder as out="),
        ("hydra.job.chdir=true", "hydra.job.chdir"),
        ("hydra.verbose=true", "hydra.verbose"),
        ("hydra/job_logging=disabled", "hydra/job_logging"),
        ("hydra/launcher=submitit_slurm", "hydra/launcher is for sweeps"),
        ("hydra/launcher=slurm", "submitit_slurm"),
        ("experiment=grid", "hydra.sweeper.params.seed is for sweeps"),
        ("experiment=preset", "override /model: gru"),
        ("experiment=broken", "broken.yaml"),
        ("--config-name=nothing", "no nothing.yaml"),
        ("--info", "Hydra's --info"),
        ("--cfg=jobs", "job, hydra or all"),
    ],
)
def test_what_would_be_ignored_is_refused_by_name(heedful, folder, pair_data, argument, message):
    conf = folder(
        experiment__grid="# @package _global_\nhydra: {sweeper: {params: {seed: '1,2'}}}",
        experiment__preset="# @package _global_\nmodel: gru",
        experiment__broken="seed: [",
    )
    said = heedful.refuses("train", f"data={pair_data}", "out=run", "-cd", conf, argument)
    assert message in said and said.count("\n") == 1 and not Path("run").exists()


def test_only_the_train_command_sweeps(heedful, pair_data):
    assert "`heedful train` only" in heedful.refuses("inspect", f"data={pair_data}", "-m")
    with pytest.raises(public.InputError, match="for the command line"):
        public.train("--multirun", data=pair_data, out="run")


def test_a_file_that_ours_hides_is_named_and_config_path_prefers_it(heedful, folder, pair_data):
    conf = folder(optimizer__sgd="name: sgd\nlr: 0.25")
    command = "train", f"data={pair_data}", "out=x", "optimizer=sgd", "--cfg=all"
    assert "sgd.yaml is not read" in heedful.attempt(*command, "-cd", conf).err
    config = yaml.safe_load(heedful(*command, "-cp", conf))
    assert config["optimizer"]["lr"] == 0.25 and "launcher" in config["hydra"]


@pytest.mark.parametrize(
    "overrides",
    [
        "seed=3 model=gru task=translation model.width=8 ~experiment ++share.a=0.5",
        "model.width=8 model={width:16} optimizer=sgd optimizer.lr=1,2 +callbacks.a.b=${seed}",
        "hydra/launcher=basic seed=1 hydra.job.config.override_dirname.exclude_keys=[seed]",
    ],
)
def test_values_on_remembered_presets_give_what_hydra_composes_at_once(overrides):
    files = ConfigFiles("train")
    for each in overrides.split(), [*overrides.split(), "~average"]:
        with as_hydra_1_3():
            whole = files.loader.load_configuration(
                "train", ["hydra/output=heedful", *each], RunMode.MULTIRUN
            )
        assert OmegaConf.to_container(files.compose(each)) == OmegaConf.to_container(whole)
