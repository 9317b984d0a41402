"""The Terraform module, against the real providers' schemas and a mock of Google."""

import json
import os
import re
import shutil
import subprocess
import sys
import unicodedata
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests

from oceanload.http import FUNCTIONS
from support.functions import function_server
from support.processes import PATIENCE_SECONDS, prepare
from support.scheduler import fake_scheduler
from support.tools import REPOSITORY, program, tool

pytestmark = [pytest.mark.slow, pytest.mark.warehouse_file]

MODULE = REPOSITORY / "terraform"
SUITES = sorted(path.name for path in (MODULE / "tests").glob("*.tftest.hcl"))
LITTER = (".env", ".oceanload/control.db", "oceanload/__pycache__/cli.pyc", "oceanload/model/.env")
LARGE_PACKAGES = ("model", "load", "sources", "operate", "control", "steps")
PLUGINS = {
    "shop/__init__.py": "import inflection, words\ndef t():\n    yield {'word': inflection.pluralize(words.FIRST)}\n",
    "shop/.env": "not for upload",
    "words.py": "FIRST = 'box'",
    "terraform.tfstate": "not for upload",
    "requirements.in": "inflection\nrequests\n",
}
PLUGINS_SUITE = """
mock_provider "google" { source = "./tests/google" }
mock_provider "time" {}

run "plugins" {
  command = plan
  variables {
    name         = "plugged"
    project      = "acme-data"
    region       = "europe-west1"
    alert_emails = ["team@example.com"]
    plugins      = { folder = "FOLDER", modules = ["shop"] }
  }
  assert {
    condition     = local.environment.OCEANLOAD_PLUGINS == "shop"
    error_message = "The functions may import the plugin."
  }
}
"""
IMPORT_ALL_AND_SHOW_THE_CONSOLE = """
import importlib, pkgutil
import oceanload
from oceanload.console import create_app
from oceanload.services import Services

for module in pkgutil.walk_packages(oceanload.__path__, "oceanload."):
    if module.name != "oceanload.control.migrations.env":
        importlib.import_module(module.name)
browser = create_app(Services()).test_client()
for path in ("/", "/assets/console.css"):
    assert browser.get(path).status_code == 200, path
"""


@dataclass(frozen=True)
class Workspace:
    """A copy of the module and the functions, so that neither a developer's state nor their variables are used."""

    root: Path
    tools: Path

    def run(self, program: str, *arguments: str, folder: str = "terraform") -> str:
        env = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
        result = subprocess.run(
            [self.tools / "bin" / program, *arguments],
            cwd=self.root / folder,
            env={**env, "TF_CLI_CONFIG_FILE": os.devnull, "TF_CLI_ARGS": "-no-color"},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout[-8000:] + result.stderr
        return result.stdout

    def init(self, folder: str) -> None:
        self.run("terraform", "init", "-backend=false", f"-plugin-dir={self.tools / 'plugins'}", folder=folder)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory) -> Workspace:
    workspace = Workspace(tmp_path_factory.mktemp("deployment"), tool("terraform"))
    local_files = shutil.ignore_patterns(".terraform*", "*.tfstate*", "*.tfvars", "__pycache__")
    for folder in ("terraform", "functions"):
        shutil.copytree(REPOSITORY / folder, workspace.root / folder, ignore=local_files)
    for name in LITTER:
        path = workspace.root / "functions" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("not for upload")
    workspace.init("terraform")
    return workspace


def test_the_example_and_its_module_are_valid(workspace):
    workspace.init("terraform/example")
    report = json.loads(workspace.run("terraform", "validate", "-json", folder="terraform/example"))
    assert report["diagnostics"] == []


def test_the_files_are_formatted(workspace):
    assert workspace.run("terraform", "fmt", "-check", "-recursive") == ""


@pytest.mark.parametrize("folder", ["terraform", "terraform/example"])
def test_tflint_finds_nothing(workspace, folder):
    config = workspace.root / "terraform" / ".tflint.hcl"
    report = workspace.run("tflint", f"--config={config}", "--format=json", "--call-module-type=none", folder=folder)
    assert json.loads(report) == {"issues": [], "errors": []}


@pytest.mark.parametrize("suite", SUITES)
def test_terraform_test_passes(workspace, suite):
    runs = len(re.findall(r'^run "', (MODULE / "tests" / suite).read_text(), re.MULTILINE))
    assert f"{runs} passed, 0 failed" in workspace.run("terraform", "test", f"-filter=tests/{suite}")


@pytest.fixture(scope="module")
def archive(workspace) -> Path:
    path = workspace.root / "terraform" / ".terraform" / "oceanload-source.zip"
    if not path.exists():
        workspace.run("terraform", "test", "-filter=tests/access.tftest.hcl")
    return path


def test_the_archive_holds_the_functions_and_no_local_litter(workspace, archive):
    functions = workspace.root / "functions"
    files = {file.relative_to(functions).as_posix() for file in functions.rglob("*") if file.is_file()}
    with zipfile.ZipFile(archive) as packed:
        assert set(packed.namelist()) == files - set(LITTER)


@pytest.mark.parametrize("left_out", [LARGE_PACKAGES, pytest.param((), marks=pytest.mark.soak)])
def test_plugins_are_deployed_with_their_requirements(workspace, world, tmp_path, left_out):
    """A plan that lists every source file takes a minute, so the short test adds most of them to the archive itself."""
    package = REPOSITORY / "functions/oceanload"
    shutil.copytree(workspace.root, tmp_path / "copy", symlinks=True, ignore=shutil.ignore_patterns(*left_out))
    workspace = Workspace(tmp_path / "copy", workspace.tools)
    folder, source, python = tmp_path / "plugins", tmp_path / "unpacked", tmp_path / "venv" / "bin" / "python"
    for name, text in PLUGINS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (workspace.root / "terraform/plugin_tests").mkdir()
    suite = workspace.root / "terraform/plugin_tests/plugins.tftest.hcl"
    suite.write_text(PLUGINS_SUITE.replace("FOLDER", str(folder)))
    shutil.copy(folder / "requirements.in", folder / "requirements.txt")
    with pytest.raises(AssertionError, match="needs a hash"):
        workspace.run("terraform", "test", "-test-directory=plugin_tests")
    prepare(["make", "plugins", f"PLUGINS={folder}", f"BIN={Path(sys.executable).parent}"], cwd=REPOSITORY)
    assert "1 passed" in workspace.run("terraform", "test", "-test-directory=plugin_tests")

    shutil.unpack_archive(workspace.root / "terraform/.terraform/plugged-source.zip", source)
    assert {path.name for path in source.iterdir()} == {"main.py", "oceanload", "requirements.txt", "shop", "words.py"}
    assert not list(source.rglob(".env"))
    for file in (workspace.root / "functions/oceanload").rglob("*.py"):
        assert (source / file.relative_to(workspace.root / "functions")).read_bytes() == file.read_bytes()
    for file in (file for file in package.rglob("*") if file.is_file() and "__pycache__" not in file.parts):
        # Terraform reads a listed file as UTF-8 text, which it normalises.
        assert unicodedata.is_normalized("NFC", file.read_bytes().decode()), file
    if left_out:
        shutil.copytree(package, source / "oceanload", dirs_exist_ok=True)
    uv = program("uv", Path(sys.executable).parent)
    prepare([uv, "venv", "--python", sys.executable, tmp_path / "venv"])
    prepare([uv, "pip", "install", "--require-hashes", "--python", python, "-r", source / "requirements.txt"])
    world.use_source("python://shop")
    world.job()
    env = world.env | {"PYTHONPATH": "", "OCEANLOAD_PLUGINS": "shop"}
    with function_server("run_job", env, python=python, source=source) as server:
        answer = requests.post(server.url, json={"job": "t"}, timeout=PATIENCE_SECONDS)
        assert answer.status_code == 200, answer.text + server.output()
    assert world.rows() == [("boxes",)]


def test_every_entry_point_works_from_the_archive_with_only_its_requirements(archive, world, tmp_path):
    source, python = tmp_path / "unpacked", tmp_path / "venv" / "bin" / "python"
    shutil.unpack_archive(archive, source)
    uv = program("uv", Path(sys.executable).parent)
    prepare([uv, "venv", "--python", sys.executable, tmp_path / "venv"])
    prepare([uv, "pip", "install", "--compile-bytecode", "--python", python, "-r", source / "requirements.txt"])
    world.source("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (7)")
    world.job()

    with fake_scheduler() as scheduler:
        env = world.env | scheduler.env | {"PYTHONPATH": ""}
        env["OCEANLOAD_IAP_AUDIENCE"] = "/projects/1/global/backendServices/2"
        env["OCEANLOAD_CONSOLE_VIEWERS"] = "@example.com"
        called = set()

        def call(name, body, status=200, **more):
            called.add(name)
            with function_server(name, env | more, python=python, source=source) as server:
                answer = requests.post(server.url, json=body, timeout=PATIENCE_SECONDS)
                assert answer.status_code == status, answer.text + server.output()
            return answer

        run = {"job": "t", "run_id": call("get_last_extract", {"job": "t"}).json()["run_id"]}
        for name in ("source_to_gcs", "gcs_to_stg_ods", "update_last_extract"):
            assert call(name, run).json()["done"]
        assert call("run_job", {"job": "t"}).json()["rows_extracted"] == 1
        assert call("verify", {"job": "t"}).json()["clean"]
        assert call("orchestrate", {"names": ["t"]}).json()["run_id"]
        call("sync_schedules", {})
        assert len(scheduler.jobs) == 1
        assert call("watch", {}).json()["running"] == 0
        assert call("doctor", {}, OCEANLOAD_WORKFLOW="").json()["healthy"]
        assert "Not signed in" in call("console", {}, 401).text
    assert called == set(FUNCTIONS)
    assert world.rows() == [(7,)]
    prepare([python, "-c", IMPORT_ALL_AND_SHOW_THE_CONSOLE], cwd=source, env=world.env)


def test_terraform_deploys_exactly_the_entry_points():
    deployed = re.findall(r"(\w+) += \{ account =", (MODULE / "functions.tf").read_text())
    assert sorted(deployed) == sorted(FUNCTIONS)


def test_the_functions_read_every_setting_and_log_every_event_that_terraform_names():
    module = "".join(path.read_text() for path in MODULE.glob("*.tf"))
    code = "".join(path.read_text() for path in (REPOSITORY / "functions").rglob("*.py"))
    settings, events = re.findall(r"OCEANLOAD_(\w+)", module), re.findall(r'jsonPayload.event=\\"(\w+)', module)
    assert settings and events
    assert [name for name in settings + events if not re.search(rf'["_]{name}\b', code)] == []


def test_every_variable_is_in_the_manual():
    variables = re.findall(r'^variable "(\w+)"', (MODULE / "variables.tf").read_text(), re.MULTILINE)
    manual = (REPOSITORY / "docs" / "deploy.md").read_text()
    assert variables
    assert [name for name in variables if f"`{name}`" not in manual] == []
