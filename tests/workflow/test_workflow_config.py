"""A workflow's config, from files and overrides; and its help, page and form."""

import json
import os
import shlex
import shutil
import subprocess

import pytest
from commands import WALK, run
from hypothesis import given
from hypothesis import strategies as st

import stoker
from stoker.workflow import _config
from stoker.workflow._schema import Schema
from stoker.workflow.request import load_workflow

SCHEMA = Schema(load_workflow(str(WALK)).Config)


def resolved(file=None, *overrides):
    return _config.plain(_config.resolve(SCHEMA, {}, file, overrides))


def changes(*given):
    return {key: value for key, value in resolved(*given).items() if value != resolved()[key]}


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("x=1e-3", 0.001),
        ("name=007", "007"),
        ("name=${oc.env:HOME} = __import__('os')", "${oc.env:HOME} = __import__('os')"),
        ("loud=yes", True),
        ("limit=010", 10),
        ("mood=wild", 2),
        ("tags=a,no,1", ["a", "no", "1"]),
        ("inner.sides=(3, 4)", [3, 4]),
        ("extra={a: 1}", {"a": 1.0}),
        ("extra.b=2", {"b": 2.0}),
    ],
)
def test_an_options_type_decides_what_text_is(override, value):
    assert list(changes(None, override).values()) == [value]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", "x: 1e-3\nname: no\ninner:\n  rate: 2  # why\nlimit: 5\n"),
        ("c.yml", "<<: {x: .001}\nname: 'no'\ninner.rate: 2\nlimit: 5"),
        ("c.toml", 'x = 1e-3\nname = "no"\nlimit = 5\n[inner]\nrate = 2\n'),
        ("c.JSON", '{"x": 1e-3, "name": "no",\n"inner": {"rate": 2}, "limit": 5}'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_and_then_overrides(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert changes(tmp_path / name, "limit=null") == {"x": 0.001, "name": "no", "inner.rate": 2.0}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.yaml", "x: 1\niner:\n  rate: 2", "line 2: there is no option 'iner'. Did you mean inner?"),
        ("c.yaml", "rate: 2", "Did you mean inner.rate?"),
        ("c.yaml", "x: 1\nx: 2", "line 2: the key 'x' is there twice"),
        ("c.yaml", "inner: {rate: 1}\ninner.rate: 2", "set twice"),
        ("c.yaml", "x: 0,5", "x must be float, not '0,5'"),
        ("c.yaml", "x:", "x must be float"),
        ("c.yaml", "limit: 1.5", "limit must be int | None"),
        ("c.yaml", "limit: true", "limit must be int"),
        ("c.yaml", "kind: plane", "Did you mean plain?"),
        ("c.yaml", "inner: 3", "a group of options"),
        ("c.yaml", "x: !!python/object/apply:os.getpid []", "is not plain data"),
        ("c.yaml", "tags: &a [*a]", "nested too deeply"),
        ("c.yaml", "a: &0 [1]\n" + "".join(f"a{i}: &{i + 1} [*{i}, *{i}, *{i}]\n" for i in range(30)), "limit of"),
        ("c.yaml", "x: 1\n\tname: a", "line 2"),
        ("c.json", '{"x": "1"}', "x must be float"),
        ("c.json", '{"loud": 0}', "loud must be bool"),
        ("c.json", '{"x": 1,}', "line 1"),
        ("c.toml", "tags = [1]", "tags must be list[str]"),
        ("c.py", "x = 1", "a config is a .yaml"),
    ],
)
def test_a_wrong_config_names_the_file_and_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(stoker.ConfigError) as error:
        resolved(tmp_path / name)
    assert name in str(error.value)
    assert message in str(error.value)


WORDS = st.text(st.characters(exclude_categories=["Cs"])) | st.sampled_from(["no", "null", "None", "1e3", "010", ""])


@given(WORDS, st.lists(WORDS, max_size=3), st.floats(allow_nan=False))
def test_a_dumped_config_reads_back(tmp_path, name, tags, x):
    values = resolved() | {"name": name, "tags": tags, "x": x, "mood": 2}
    (tmp_path / "c.yaml").write_text(_config.as_yaml(values), "utf-8")
    assert resolved(tmp_path / "c.yaml") == values


def test_dump_config_and_help():
    assert "inner:\n  rate: 0.25\n  sides:\n  - 5\n" in run("run", WALK, "inner.sides=5,6", "--dump-config")
    assert "Did you mean loud?" in run("run", WALK, "lowd=1", status=1)
    text, page = run("run", WALK, "--help"), run("run", WALK, "--html-help")
    for part in ("inner.rate", "A height and a width.", "from -5 to 5", "--ensemble-train", "how fast"):
        assert part in text
        assert part in page
    assert "<b>" not in page


@pytest.mark.slow
def test_the_form_composes_the_command_in_a_browser(tmp_path, monkeypatch):
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver")
    from selenium import webdriver
    from selenium.webdriver.support.select import Select

    for name, value in {"BROWSER": "echo opened %s", "TMPDIR": str(tmp_path), "SE_OFFLINE": "true"}.items():
        monkeypatch.setenv(name, value)
    page, opened = run("run", WALK, 'name="><script>document.title=1</script>', "--frontend").splitlines()
    assert opened == f"opened file://{page}"
    monkeypatch.delenv("TMPDIR")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking", "--disable-component-update"]
    for argument in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", *offline):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        chrome.get(f"file://{page}")
        for name, text in {"place": "it's $HOME", "inner.sides": "[7, 8]", "--random-seed": "3"}.items():
            chrome.find_element("name", name).clear()
            chrome.find_element("name", name).send_keys(text)
        Select(chrome.find_element("name", "kind")).select_by_value("plain")
        chrome.find_element("name", "--dump-config").click()
        command = chrome.find_element("id", "command").text
        assert chrome.title.startswith("stoker run")
        assert chrome.execute_script("return performance.getEntriesByType('resource').length") == 0
    words = subprocess.run(
        ["sh", "-c", f"printf '%s\\n' {command}"], capture_output=True, text=True
    ).stdout.splitlines()
    assert words == shlex.split(command)
    (tmp_path / "c.yaml").write_text(run(*words[1:]))
    assert json.dumps(changes(tmp_path / "c.yaml")) == json.dumps(
        {"kind": "plain", "name": '"><script>document.title=1</script>', "place": "it's $HOME", "inner.sides": [7, 8]}
    )
