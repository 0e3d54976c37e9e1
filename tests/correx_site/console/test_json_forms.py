import pytest

from correx_site.console import json_forms
from events_app.common.errors import BadInput


def edited(arguments, **typed):
    return json_forms.read(
        json_forms.for_arguments(arguments), {f"field.{name}": text for name, text in typed.items()}
    )


@pytest.mark.parametrize(
    ("original", "sent", "value"),
    [
        ("a\nb", "a\r\nb", "a\nb"),
        ("a\nb", "a\r\nc", "a\nc"),
        ("a\r\nb", "a\r\nc", "a\r\nc"),
        ("a\r\nb\nc\rd\0", "a\r\nb\r\nc\r\nd\ufffd", "a\r\nb\nc\rd\0"),
        ("a", " café  ", " café  "),
        ("a", "", ""),
    ],
)
def test_a_browsers_line_breaks_are_not_taken_for_an_edit(original, sent, value):
    assert edited({"text": original}, text=sent) == {"text": value}


def test_what_is_not_text_keeps_its_type_and_is_left_out_when_emptied():
    given = {"argv": ["ls"], "network": True, "timeout": 5}

    assert edited(given, argv='["ls", "-l"]', timeout=" ") == {"argv": ["ls", "-l"], "network": True}
    with pytest.raises(BadInput, match="argv: cannot be read at line 1"):
        edited(given, argv="ls -l")


def test_a_choice_gives_the_value_and_not_its_words():
    [field] = json_forms.for_inputs({"level": {"enum": [1, "1", None, True]}})

    assert [json_forms.read([field], {field.key: sent})["level"] for sent, _ in field.choices] == [
        1,
        "1",
        None,
        True,
    ]
