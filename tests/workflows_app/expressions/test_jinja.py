import tracemalloc

import pytest

from workflows_app.expressions.jinja import TemplateFailed, render, render_arguments, render_data

SCOPE = {"inputs": {"items": [1, "é"], "n": 3, "on": True, "none": None, "text": "{{ 7 * 7 }}; rm -rf $x\n"}}


@pytest.mark.parametrize(
    ("text", "rendered"),
    [
        ("{{ inputs.items }}", '[1, "é"]'),
        ("{{ inputs.on }} {{ inputs.none }} {{ inputs.on ~ '!' }}\n", "true null true!\n"),
        ("<{{ inputs.text }}>", "<{{ 7 * 7 }}; rm -rf $x\n>"),
        ("{{ 'a' if inputs.none }}", ""),
        ("{{ inputs.other | default('-') }}", "-"),
        ("{{ inputs.other.deep[0] | default('-') }}", "-"),
        ("{% for key, value in {'a': 1}.items() %}{{ key }}={{ value }}{% endfor %}", "a=1"),
        ("{{ [{'a': 1}, {'a': 2}] | map(attribute='a') | join('+') }}", "1+2"),
        ("{{ ', '.join(inputs.text.split()[:2]) | indent(2, first=true) }}", "  {{, 7"),
        ("{{ {'a': '<'} | tojson(indent=1) }}", '{\n "a": "<"\n}'),
        ("{% filter upper %}a{% endfilter %}{% set x %}b{% endset %}{{ x }}", "Ab"),
    ],
)
def test_a_template_gives_text(text, rendered):
    assert render(text, SCOPE) == rendered


def test_a_lone_placeholder_keeps_its_type():
    data = {"a": "{{ inputs.n }}", "b": ["{{inputs.items}}", " {{ inputs.n }}", 5], "c": "{{ inputs.none }}"}

    assert render_data(data, SCOPE) == {"a": 3, "b": [[1, "é"], " 3", 5], "c": None}


@pytest.mark.parametrize(
    ("text", "rendered"),
    [
        ("/issues/{{ inputs.n }}", "/issues/2"),
        ("{{ inputs }}", '{"n": 2, "all": [7, 0.5, 1e+300]}'),
        ("{{ inputs.all[:2] | join(',') }} {{ {'n': inputs.all | first} | urlencode }}", "7,0.5 n=7"),
        ("{{ 'abc'[inputs.n] }} {{ range(inputs.n) | list }} {{ inputs.n / 4 }}", "c [0, 1] 0.5"),
        ("{{ '%.1f' | format(inputs.n) }}", "2.0"),
    ],
)
def test_a_whole_number_is_written_with_no_fraction(text, rendered):
    scope = {"inputs": {"n": 2.0, "all": [7.0, 0.5, 1e300]}}

    assert render(text, scope) == rendered
    assert repr(render_data({"json": "{{ inputs.all[:1] }}"}, scope)) == "{'json': [7]}"


def test_a_command_is_never_templated_and_each_argv_element_stays_one_string():
    args = {
        "command": "echo {{ inputs.n }}",
        "argv": ["{{ inputs.text }}", "{{ inputs.n }}", "{{ inputs.items }}"],
    }

    assert render_arguments("shell", args, SCOPE) == {
        "command": "echo {{ inputs.n }}",
        "argv": [SCOPE["inputs"]["text"], "3", '[1, "é"]'],
    }


@pytest.mark.parametrize("function", [render, render_data])
@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("{{ inputs.other }}", "no key 'other'"),
        ("{{ inputs.other.deep }}", "no key 'other'"),
        ("{{ inputs.other.upper() }}", "no key 'other'"),
        ("{{ inputs.other.deep | escape }}", "no key 'other'"),
        ("{% if inputs.other.deep %}{% endif %}", "no key 'other'"),
        ("{{ [inputs.other] }}", "no key 'other'"),
        ("{{ inputs.keys }}", "not a value"),
        ("{{ inputs.n", "not valid Jinja at line 1"),
        ("{{ inputs.__class__ }}", "unsafe"),
        ("{{ inputs.items.append(1) }}", "unsafe"),
        ("{{ '{:>999999999}'.format(1) }}", "unsafe"),
        ("{{ 'nan' | float }}", "not JSON compliant"),
        ("{% include 'config.toml' %}", "only if, for"),
        ("{% macro m() %}{% endmacro %}", "only if, for"),
        pytest.param("{{ " + "(" * 2000 + " }}", "nested too deeply", id="deep"),
    ],
)
def test_a_failure_names_its_cause(function, text, says):
    with pytest.raises(TemplateFailed, match=says):
        function(text, SCOPE)


@pytest.mark.parametrize(
    "text",
    [
        "{{ 'x' * 10**10 }}",
        "{{ 10**10 * ['x'] }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ '%9999999999d' % 1 }}",
        "{{ '%*d' | format(9999999999, 1) }}",
        "{{ 'x' | indent(9999999999) }}",
        "{{ long | replace('x', long) }}",
        "{{ long.replace('', long) }}",
        "{{ range(100000) | join(long) }}",
        "{{ long.join(long) }}",
        "{{ 1 | round(-999999999) }}",
        "{% for a in long %}{{ long }}{% endfor %}",
        "{% for a in long %}{% for b in long %}{% endfor %}{% endfor %}",
        "{% set a = long %}" + "{% set a = a ~ a %}" * 40,
        "{% set a = long %}" + "{% set a = a + a %}" * 40,
        "{% set a = long %}" + "{% set a = [a, a] %}" * 40 + "{{ a }}",
    ],
    ids=lambda text: text[:60],
)
def test_runaway_work_is_refused_in_bounded_memory(text):
    tracemalloc.start()
    try:
        with pytest.raises(TemplateFailed, match="more work than is allowed"):
            render(text, {"long": "x" * 100_000})
        assert tracemalloc.get_traced_memory()[1] < 60_000_000
    finally:
        tracemalloc.stop()


def test_the_allowance_is_above_real_use():
    scope = {"log": "line\n" * 200_000, "files": [{"path": f"src/{n}.py"} for n in range(5000)]}

    assert (
        len(render("{{ log | indent }}{% for f in files %}- {{ f.path }}\n{% endfor %}", scope)) > 1_800_000
    )
