import subprocess
import sys

import pytest

from medkin.cli.usage import COMMANDS
from medkin.commands.settings import gather_options, make_settings


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command, cli):
    outcome = cli(command, "--help")
    assert outcome.code == 0
    assert f"example:\n  python -m train {command} --" in outcome.out


def imports_of(*words):
    command = [sys.executable, "-X", "importtime", "-m", "train", *map(str, words)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}


def test_help_imports_no_torch_and_search_no_lightning(index, folder):
    assert not {"torch", "numpy"} & imports_of("--help")
    heavy = {"lightning", "sklearn", "matplotlib", "numba"}
    assert not heavy & imports_of("search", "--index", index.folder, "--query", folder / "down/p1000_0.png")


def test_a_command_that_succeeds_writes_no_error(run, spawn, finish):
    outcome = finish(spawn("validate", "--ckpt_path", run / "best.ckpt"))
    assert (outcome.code, outcome.err) == (0, "")


FUSION = ("fit", "--config", "fusion.yaml")


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (("serach",), "Did you mean search?"),
        (("search", "--indx", "a", "--query", "b"), "Did you mean --index?"),
        (("search", "--index", "a", "--query", "b"), "not an index"),
        (("search", "--index", "a"), "--query"),
        (("fit",), "Give --config"),
        ((*FUSION, "--data.rot", "a"), "Did you mean --data.root?"),
        ((*FUSION, "--dta.root", "a"), "Did you mean --data.root?"),
        ((*FUSION, "--model.epoch", "3"), "Did you mean --model.epochs?"),
        (("fit", "--config", "colour_nmi", "--trainer.max_epoch", "3"), "Did you mean --trainer.max_epochs?"),
        (("fit", "--config", "colour_nmi", "--trainer.precision", "17"), "--trainer.precision cannot be 17"),
        ((*FUSION, "--model.lr", "fast"), "--model.lr cannot be fast"),
        ((*FUSION, "--data.size", "big"), "--data.size cannot be big"),
        ((*FUSION, "--data.size", "99999"), "from 8 to 4096"),
        ((*FUSION, "--data.root", "my", "scans"), "quotes"),
        ((*FUSION, "--data.root", ""), "empty"),
        ((*FUSION, "--data.size", "16", "--model.descriptors", "GCLM"), "Did you mean GLCM?"),
        ((*FUSION, "--data.size", "16", "--model.descriptors.0.level", "8"), "Did you mean levels?"),
        (("export", "--config", "denception_brats.yaml", "--data.size", "16", "--output", "a"), "needs training"),
    ],
)
def test_a_mistake_names_its_remedy(words, remedy, cli, tmp_path):
    assert remedy in cli(*words).refusal()
    assert not list(tmp_path.iterdir())


def test_names_stay_text_and_nested_options_reach_their_part():
    options = {"data.root": "2018", "data.classes": "[007, NA, true]", "model.descriptors.0.levels": "8"}
    settings = make_settings(gather_options("denception_brats_paper.yaml", options | {"model.classifier.c": "1e-3"}))
    arguments = settings.model["init_args"]
    assert settings.options.root.endswith("/2018")
    assert settings.options.classes == ["007", "NA", "true"]
    assert arguments["descriptors"][0]["init_args"]["levels"] == 8
    assert arguments["classifier"] == {"class_path": "SVM", "init_args": {"c": 0.001}}


def test_a_config_in_the_working_directory_comes_first(cli, folder, tmp_path):
    (tmp_path / "fusion.yaml").write_text(
        "\ufeffmodel:\r\n  class_path: Classifier\r\n  descriptors: [LBP]\r\n  fusion: Concatenate\r\n"
    )
    assert "72 × 59" in cli("export", "--config", "fusion.yaml", "--data.root", folder, "--output", "index").out
    (tmp_path / "fusion.yaml").write_text("model: [")
    assert "fusion.yaml" in cli(*FUSION).refusal()
