"""Pydantic's errors, put in the words of someone who filled in a form or sent a request."""

from pydantic_core import ErrorDetails

_PLAIN = {
    "extra_forbidden": "unknown key",
    "missing": "is required",
    "string_type": "must be text",
    "string_pattern_mismatch": "must match {pattern}",
    "string_too_short": "must have at least {min_length:,} characters",
    "string_too_long": "may have at most {max_length:,} characters",
    "too_short": "must have at least {min_length:,} items",
    "too_long": "may have at most {max_length:,} items",
    "greater_than": "must be more than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be less than {lt}",
    "less_than_equal": "must be at most {le}",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "must be a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "must be true or false"),
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type"), "must be a JSON object"),
    **dict.fromkeys(("list_type", "tuple_type", "set_type", "frozen_set_type"), "must be a list"),
    **dict.fromkeys(("uuid_type", "uuid_parsing"), "must be a UUID"),
}


def in_plain_words(problem: ErrorDetails) -> str:
    limits = problem.get("ctx", {})
    if limits.get("min_length") == 1:
        return "must not be empty"
    if wording := _PLAIN.get(problem["type"]):
        return wording.format(**limits)
    return problem["msg"].removeprefix("Value error, ").replace("Input should ", "must ", 1)
