import random
from pathlib import Path

import pytest

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.sources.files.patterns import Pattern


@pytest.mark.parametrize(
    ("pattern", "taken", "left"),
    [
        ("*.json", ["a.json", "A.JSON", "a b\n.json", "~a.json"], ["d/a.json", "a.json.bak", "ajson", "a.json\n"]),
        ("**/*.json", ["a.json", "d/e/a.json"], [".git/a.json", "d/_temporary/0/a.json", "d/.a.json"]),
        ("in/**", ["in/a", "IN/d/a"], ["a", "in", "out/a"]),
        ("*/2024-??/[ab].json", ["x/2024-01/a.json"], ["2024-01/a.json", "x/2024-1/a.json", "x/2024-01/c.json"]),
        ("a/**/**/b/*.json", ["a/b/x.json", "a/b/b/x.json", "a/c/d/b/x.json"], ["a/b/c/x.json"]),
        ("*.{json,y{a,}ml}", ["a.json", "a.yml", "a.yaml"], ["a.toml"]),
        (["./*.json", "d/*.toml"], ["a.json", "d/a.toml"], ["a.toml", "d/a.json"]),
        ("caf\u00e9*", ["CAF\u00c9.json", "cafe\u0301.json"], ["cafe.json"]),
        (
            "*",
            ["_mine", "a.part.csv"],
            ["_SUCCESS", ".a", "~$a.xlsx", "a~", "#a#", "a.TMP", "a.crdownload", "Thumbs.db"],
        ),
        (".ready", [".ready"], []),
        ("*.part", ["a.part"], [".a.part"]),
    ],
)
def test_what_a_pattern_takes(pattern, taken, left):
    assert list(filter(Pattern.parse(pattern).matches, taken + left)) == taken


@pytest.mark.parametrize("pattern", ["", "/in/*.json", "../*.json", "in/", "**.json", "in\\*.json", [], None])
def test_a_pattern_that_cannot_mean_what_was_meant_is_refused(pattern):
    with pytest.raises(ConfigurationError, match="pattern"):
        Pattern.parse(pattern)


def test_braces_cannot_multiply_without_end():
    assert Pattern.parse("{a,b}" * 10).matches("ababababab")
    for pattern in "{a,b}" * 2000, "{" + "a," * 1024 + "b}":
        with pytest.raises(ConfigurationError, match="more than 1,024 choices"):
            Pattern.parse(pattern)


def test_patterns_agree_with_pathlib(tmp_path):
    chance = random.Random(1)
    names = {"/".join([*chance.choices("ab", k=chance.randrange(4)), chance.choice(["ax", "bx"])]) for _ in range(60)}
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for _ in range(200):
        folders = chance.choices(["a", "*", "**", "?", "[!a]"], k=chance.randrange(4))
        pattern = "/".join([*folders, chance.choice(["*", "a*", "?x"])])
        expected = {str(path.relative_to(tmp_path)) for path in Path(tmp_path).glob(pattern) if path.is_file()}
        assert set(filter(Pattern.parse(pattern).matches, names)) == expected, pattern
