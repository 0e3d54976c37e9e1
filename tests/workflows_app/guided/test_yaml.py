"""YAML, as the folder format reads and writes it."""

import random

import pytest
import yaml

from events_app.common.config.faults import FaultyFile
from workflows_app.guided.yaml_text import dump_yaml, parse_yaml

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


def test_yaml_is_read_as_version_1_2():
    text = "a: [no, on, 010, 0x1F, 2024-01-02, 1:30, 1e3, .inf, ~, True]\nno: &x {1: b}\nc: *x\n"
    scalars = ["no", "on", 10, 31, "2024-01-02", "1:30", 1000.0, ".inf", None, True]
    assert parse_yaml(text, "f") == {"a": scalars, "no": {"1": "b"}, "c": {"1": "b"}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BOMB, "aliases expand"),
        ("[" * 100_000, "nest"),
        ("a: &a " + "[" * 60 + "]" * 60 + "\nb: [[[[[[*a]]]]]]", "nested more than 64"),
        ("a: &a [*a]", "alias"),
        ("a: 1\na: 2", "line 2: .*'a' appears twice"),
        ("a: !!binary aGk=", "tags"),
        ("[a]: 1", "must be text"),
        ("a: \0", "control characters"),
        ("é:\n\tb: 1", "line 2: .*not tabs"),
        ("a: 1\nb:\xa0c\nd: 2", "no-break space on line 2"),
    ],
    ids=range(10),
)
def test_yaml_that_is_unsafe_or_ambiguous_is_refused_with_its_cause(text, cause):
    with pytest.raises(FaultyFile, match=cause):
        parse_yaml(text, "f")


def test_what_is_written_reads_back_the_same_in_either_yaml_version():
    chance = random.Random(7)
    bits = [
        "08",
        "no",
        "1e3",
        "0o7",
        "\n",
        "\n\n---\n\n",
        " ",
        "é",
        "#",
        ": ",
        "...",
        "\t",
        "\x85",
        "😀",
        "a",
    ]
    for _ in range(500):
        data = {key: "".join(chance.choices(bits, k=chance.randrange(5))) for key in "ab"}
        text = dump_yaml(data) + dump_yaml({"c": 1})
        assert parse_yaml(text, "f") == yaml.safe_load(text) == data | {"c": 1}
        assert "\n\n---\n\n" not in text
