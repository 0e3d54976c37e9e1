import pytest

from events_app.common.config.faults import FaultyFile
from events_app.common.config.toml import parse_toml

SENTENCES = "Go. " * 400


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_many_short_sentences_are_not_taken_for_a_dotted_key(quote):
    assert parse_toml(f"# {SENTENCES}\ntext = {quote}{SENTENCES}{quote}", "file") == {"text": SENTENCES}


@pytest.mark.parametrize("part", ["a", '"a"', "'a'", '""'])
def test_an_endless_key_is_refused_however_its_parts_are_quoted(part):
    with pytest.raises(FaultyFile, match="nested more than"):
        parse_toml('text = """#""""\n' + ".".join([part] * 100_000) + " = 1", "file")
