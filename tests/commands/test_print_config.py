"""`--print_config`."""

import shutil
import subprocess
import sys

import pytest
import yaml

from medkin import load_model
from medkin.cli.usage import COMMANDS
from medkin.commands.config import packaged_configs


def printed(cli, *words, options=None):
    outcome = cli(*words, "--print_config", options=options)
    assert outcome.code == 0, outcome
    return outcome.out


@pytest.mark.parametrize("command", [name for name, command in COMMANDS.items() if command.settings])
def test_it_needs_no_flag_or_data_and_writes_nothing(command, cli, tmp_path):
    settings = yaml.safe_load(printed(cli, command, "--data.size", 48, "--data.root", "absent"))
    assert (settings["data"]["size"], settings["data"]["batch_size"]) == (48, 32)
    assert not list(tmp_path.iterdir())


def test_it_names_the_configs_class(cli):
    model = yaml.safe_load(printed(cli, "fit", "--config", "fusion.yaml"))["model"]
    assert model["class_path"] == "medkin.training.FusionClassifier"
    assert model["init_args"]["augmentation"] == 1


@pytest.mark.parametrize("config", sorted(path.name for path in packaged_configs().glob("*.yaml")))
def test_what_it_prints_reads_back_the_same(config, cli, tmp_path):
    options = {
        "data.label_map": "{'no': '0', '1': null}",
        "data.target": "1e3",
        "optimizer": "SGD",
        "optimizer.lr": "1e-5",
        "trainer.callbacks+": "EarlyStopping",
        "trainer.callbacks.monitor": "val/selection",
    }
    (tmp_path / "printed.yaml").write_text(first := printed(cli, "fit", "--config", config, options=options))
    assert printed(cli, "fit", "--config", "printed.yaml") == first


def test_a_section_beside_the_model_wins_wherever_it_stands(cli, tmp_path):
    text = "optimizer: {class_path: SGD}\n" + printed(cli, "fit", "--config", "fusion.yaml")
    (tmp_path / "edited.yaml").write_text(text)
    model = yaml.safe_load(printed(cli, "fit", "--config", "edited.yaml"))["model"]
    assert model["init_args"]["optimizer"] == {"class_path": "SGD"}


def test_what_it_prints_gives_the_same_run(cli, folder, quick, tmp_path):
    options = quick | {"data.root": folder, "trainer.max_epochs": 1, "seed_everything": 3, "model.descriptors": "LBP"}
    (tmp_path / "again.yaml").write_text(printed(cli, "fit", "--config", "denception_oct.yaml", options=options))
    assert cli("fit", "--config", "denception_oct.yaml", options=options).code == 0
    assert cli("fit", "--config", "again.yaml").code == 0
    first, second = (load_model(path).embed(folder / "down") for path in tmp_path.glob("checkpoints/*/*/best.ckpt"))
    assert first.equal(second)


def test_it_gives_a_checkpoints_settings(cli, run, folder, tmp_path):
    settings = yaml.safe_load(printed(cli, "fit", "--ckpt_path", run / "last.ckpt"))
    assert settings["model"] == yaml.safe_load((run / "config.yaml").read_text())["model"]
    assert (settings["data"]["root"], settings["trainer"]["max_epochs"]) == (str(folder), 4)

    # Away from its run a checkpoint has no root. The note on the config's size stays out of the YAML.
    moved = shutil.copy(run / "best.ckpt", tmp_path)
    (tmp_path / "large.yaml").write_text("data: {size: 64}")
    outcome = cli("test", "--ckpt_path", moved, "--config", "large.yaml", "--print_config")
    data = yaml.safe_load(outcome.out)["data"]
    assert (data["root"], data["size"]) == (None, 32)
    assert "--data.size 32" in outcome.err


@pytest.mark.parametrize("option", ["--trainer.max_epoch", "--model.epoch", "--data.sise"])
def test_it_refuses_a_mistyped_option(option, cli):
    assert "Did you mean" in cli("fit", "--config", "fusion.yaml", option, 3, "--print_config").refusal()


def test_help_lists_it_without_importing_torch():
    script = "import sys\nfrom medkin.cli.main import main\ntry: main(['fit', '--help'])\nfinally: print(sys.modules)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--print_config" in out
    assert "'torch'" not in out
