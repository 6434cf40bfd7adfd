import json
import random

import pytest
import yaml

from airflow_provider_sensors.common.plain import MAX_DEPTH, xcom_problem
from airflow_provider_sensors.sources.files.request import parsing
from airflow_provider_sensors.sources.files.request.errors import BadRequest, UnfinishedFile
from airflow_provider_sensors.sources.files.request.parsing import MAX_FILE_BYTES, parse_request
from tests.support.scans import Scans

REQUEST = {"who": "Zoë", "from": "2024-01-01", "top": 3, "note": "a\nb\n"}
CLEAN = {
    "a.json": '{\n"who": "Zoë", "from": "2024-01-01",\n"top": 3, "note": "a\\nb\\n"\n}\n',
    "a.YML": "---\nwho: Zoë\nfrom: 2024-01-01\n\ntop: 3 # of them\nnote: |\n  a\n  b\n---\n",
    "a.toml": 'who = "Zoë"\nfrom = 2024-01-01\ntop = 3\nnote = """\na\nb\n"""\n',
}
LAUGHS = "a0: &a0 {k: lol}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
MERGES = "a0: &a0 {k: lol}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(20))


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_as_editors_save_it(name, encoding, line_end):
    assert parse_request(name, CLEAN[name].replace("\n", line_end).encode(encoding)) == REQUEST


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *((word, word) for word in ["no", "on", "NO", "y", "12:30", "01234", "1_000", "2024-13-45", "1.2.3", "="]),
        *{"true": True, "False": False, "~": None, "": None, "-7": -7, "0x1f": 31, "1e3": 1000.0, ".5": 0.5}.items(),
        *{"'7'": "7", "!!str 7": "7", "!!int '7'": 7, "{on: 1, 2024: 2}": {"on": 1, "2024": 2}}.items(),
        ("[&d {a: 1, b: 1}, {b: 2, <<: *d}]", [{"a": 1, "b": 1}, {"a": 1, "b": 2}]),
    ],
)
def test_yaml_means_what_it_says(text, value):
    found = parse_request("a.yaml", f"key: {text}".encode())["key"]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", " \n", "empty"),
        ("a.toml", "# nothing", "empty"),
        ("a.json", '{"a": 1,\n', "not valid JSON: .* line 2"),
        ("a.yaml", "a: [1\nb: 2", "not valid YAML: .* line 2"),
        ("a.yaml", "a: \0", "not valid YAML"),
        ("a.toml", "a = 1\na = 2\n", "not valid TOML: .*line 2"),
        ("a.json", '{"who": "Zoë"}'.encode("cp1252"), "save it as UTF-8"),
        ("a.yaml", "Please send the report.", "single value"),
        ("a.json", '{"a": {"b": 1, "b": 2}}', "'b' appears twice"),
        ("a.yaml", "a: 1\n'a': 2", "appears twice, again at line 2: .*'a'"),
        ("a.yaml", "# yamllint disable\n7: 1\n7: 2", "appears twice, again at line 3: .*'7'"),
        ("a.yaml", "7: 1\n'7': 2", "'7' appears twice"),
        ("a.yaml", "a: 1\nb: !include b.yaml", "tag at line 2"),
        ("a.yaml", "a: [!!binary aGk=]", "tag"),
        ("a.yaml", "a: [01, 'x", "not valid YAML: .*line 1, column 9"),
        ("a.yaml", "a: 1\n---\na: 2", "2 YAML documents"),
        ("a.yaml", "a: !!python/name:os.getcwd", "tag"),
        ("a.yaml", "? [a]\n: 1", "mappings as keys"),
        ("a.yaml", "a: &a [*a]", "alias"),
        ("a.yaml", LAUGHS, "alias expansion exceeds"),
        ("a.yaml", MERGES, "alias expansion exceeds"),
        ("a.json", "[NaN]", "not a JSON number"),
        ("a.yaml", "[-.inf]", "not a JSON number"),
        ("a.toml", "a = inf", "not a JSON number"),
        ("a.json", '["\\u0000"]', "NUL"),
        ("a.json", '["\\ud800"]', "Unicode"),
        ("a.json", f"[{2**64}]", "64 bits"),
        ("a.json", f"[{'9' * 5000}]", "digits"),
        ("a.json", '{"a": {"__classname__": "x"}}', "reserves"),
        ("a.json", "[" * 500_000, "nested"),
        ("a.yaml", "[" * 500_000, "nest"),
        ("a.toml", "a = " + "[" * 500_000, "nested"),
        ("a.toml", "a." * 500_000 + "a = 1", "nested"),
        ("a.toml", "a = {" + "'a' . " * 100_000, "nested"),
        ("a.csv", "a,b", "parse=False"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_bad_file_is_named_with_its_cause(name, content, cause):
    with pytest.raises(BadRequest, match=cause):
        parse_request(name, content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize(("name", "start"), [("a.json", '{"a": '), ("a.yaml", "{a: "), ("a.toml", "a = ")])
def test_just_below_and_just_above_the_limits(name, start):
    def content(depth, size=0):
        return (start + "[" * (depth - 1) + "]" * (depth - 1) + "}" * start.count("{")).ljust(size).encode()

    assert parse_request(name, content(MAX_DEPTH))
    assert parse_request(name, content(2, MAX_FILE_BYTES)) == {"a": []}
    with pytest.raises(BadRequest, match="nested"):
        parse_request(name, content(MAX_DEPTH + 1))
    with pytest.raises(BadRequest, match="larger"):
        parse_request(name, content(2, MAX_FILE_BYTES + 1))


def test_a_dotted_toml_key_may_be_as_deep_as_any_other():
    assert parse_request("a.toml", b"a." * (MAX_DEPTH - 1) + b"a = 1")
    with pytest.raises(BadRequest, match="nested"):
        parse_request("a.toml", b"a." * MAX_DEPTH + b"a = 1")


@pytest.mark.parametrize("repeated", ["x" * 1023, f"[{'[],' * 1023}]"], ids=["text", "values"])
def test_aliases_may_add_as_much_as_a_file_may_hold(repeated):
    assert parse_request("a.yaml", f"a: &a {repeated}\nb: [{'*a,' * 1024}]".encode())
    with pytest.raises(BadRequest, match="aliases make it larger"):
        parse_request("a.yaml", f"a: &a {repeated}\nb: [{'*a,' * 1030}]".encode())


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[?.csv, b]", ["?.csv", "b"]),
        ("- &db:main north\n- *db:main", ["north", "north"]),
        ("[:8080]", [":8080"]),
        ("a: 1\n\t\nb:\n  - 1\n \t\n  -\t2\nc:\t3", {"a": 1, "b": [1, 2], "c": 3}),
        ("a: x\u2028y\x85z", {"a": "x\u2028y\x85z"}),
        ('{"a":007, "b"\n: "\\/"}', {"a": "007", "b": "/"}),
        ("%YAML 1.2\n%TAG !e! tag:example.com,2027:\n---\n- !<tag:yaml.org,2002:str> 1", ["1"]),
        ("1.10: a\n1.1: b\nTrue: c\n~: d\n0x10 : e", {"1.10": "a", "1.1": "b", "True": "c", "~": "d", "0x10": "e"}),
        ("- 007: a\n  b: -01\n- -1: 0X1F", [{"007": "a", "b": "-01"}, {"-1": "0X1F"}]),
        ("a: go !now 01 # !x\nb: '1: !b'\nc: |\n  !c 02\n", {"a": "go !now 01", "b": "1: !b", "c": "!c 02\n"}),
        ("'a':\tb\nc: 'd:\te'\nf:\t\t-01", {"a": "b", "c": "d:\te", "f": "-01"}),
        ("? 1\n: a\n? b", {"1": "a", "b": None}),
    ],
)
def test_yaml_follows_version_1_2(text, value):
    assert parse_request("a.yaml", text.encode()) == value


def test_toml_follows_version_1_1():
    text = b'a = {\n  b = 1, # one\n  c = "\\e\\x41",\n}\nat = 07:30\n'
    assert parse_request("a.toml", text) == {"a": {"b": 1, "c": "\x1bA"}, "at": "07:30:00"}


def test_any_text_survives_in_every_style_of_yaml():
    chance = random.Random(4)
    pieces = ["01", "1", "1.0", ":", " ", " ", "!", "!x", "\n", "-", ",", "[", "'", '"', "true", "~", "#", "?", "\\"]
    for _ in range(1500):
        key, text = ("a" * chance.randrange(2) + "".join(chance.choices(pieces, k=chance.randrange(6))) for _ in "ab")
        style = {"default_style": chance.choice([None, "'", '"']), "default_flow_style": chance.random() < 0.5}
        request = {key: [text]}
        assert parse_request("a.yaml", yaml.safe_dump(request, **style).encode()) == request


def test_no_first_part_of_a_json_file_passes_for_whole():
    content = b'{"a": {"b": 1, "b": "\xc3\xab"}, "c": [1]}'
    for end in range(len(content)):
        with pytest.raises(UnfinishedFile):
            parse_request("a.json", content[:end])


def random_value(chance, depth=0):
    if depth < 3 and chance.random() < 0.5:
        values = [random_value(chance, depth + 1) for _ in range(chance.randrange(4))]
        return chance.choice([values, {f"k{index}": value for index, value in enumerate(values)}])
    return chance.choice([None, True, -5, 2.5e-9, "", "no", "null", "12", "a: b", "ë\n", "2024-01-01", "<<"])


def test_what_is_written_is_read_back():
    chance = random.Random(2)
    for _ in range(300):
        request = {"a": (shared := random_value(chance)), "b": shared}
        assert parse_request("a.json", json.dumps(request).encode()) == request
        assert parse_request("a.yaml", yaml.safe_dump(request).encode()) == request


@pytest.mark.parametrize("name", CLEAN)
def test_damage_gives_a_request_or_a_rejection(name):
    chance, outcomes = random.Random(3), set()
    for _ in range(1500):
        content = bytearray(CLEAN[name].encode())
        for _ in range(chance.randrange(1, 4)):
            content[chance.randrange(len(content))] = chance.choice(b"\0\xff\n\t \"'\\[]{}:,&*!%<-.=#09")
        try:
            outcomes.add(xcom_problem(parse_request(name, bytes(content))))
        except BadRequest:
            outcomes.add("rejected")
    assert outcomes == {None, "rejected"}


def test_a_new_parser_reads_only_rejected_files_again(tmp_path, monkeypatch):
    (tmp_path / "read.yaml").write_text("[?.csv]")
    (tmp_path / "rejected.toml").write_text("a = {\n}")
    scan = Scans(tmp_path, pattern="*", settle_time=0)
    with monkeypatch.context() as earlier:
        earlier.setattr(parsing, "REVISION", 1)
        earlier.setitem(parsing._PARSERS, "yaml", lambda text: [{".csv": None}])
        earlier.setitem(parsing._PARSERS, "toml", json.loads)
        assert (list(scan()), list(scan.rejected)) == (["read.yaml"], ["rejected.toml"])
    assert (scan(), scan.rejected) == ({"rejected.toml": {"a": {}}}, {})
