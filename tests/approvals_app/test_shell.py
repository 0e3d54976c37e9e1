"""Every part of a command is judged, and what is not understood asks."""

import random
import shutil
import subprocess
import sys

import pytest

from approvals_app.policy import risk
from approvals_app.shell import parsing
from tests.approvals_app.calls import policy, shell, verdict
from tests.support.server import CHECKOUT

RULES = policy(
    'prefix = ["git", "status"], action = "allow"',
    'prefix = ["ls"], action = "allow"',
    'prefix = ["cat"], action = "allow"',
    'prefix = ["echo"], action = "allow"',
    'prefix = ["printf"], action = "allow"',
    'prefix = ["find"], action = "allow"',
    'prefix = ["set"], action = "allow"',
    'prefix = ["["], action = "allow"',
    'prefix = ["sh", "check.sh"], action = "allow"',
    'prefix = ["rm"], action = "deny", name = "no-rm"',
    'prefix = ["git", "push"], action = "ask", approvals = 2, name = "two-to-push"',
    'path = ".env", action = "deny"',
)
ALL_SHELL = policy('tool = "shell", action = "allow"')


@pytest.mark.parametrize(
    "command",
    [
        "git status",
        "git status --short && ls -la | cat; echo done\n",
        "  'git' \"status\"\t-s  # a comment; rm -rf /",
        "git st\\atus",
        "git status \\\n  --short",
        "ls *.py src/[ab]?.txt ~",
        "(ls; ls) || { echo no; }",
        "! ls",
        "ls 2>&1 >/dev/null 2> /dev/null </dev/null",
        "echo '$(rm x)' \"\\$(rm x)\" \\$HOME 'café ☕'",
        "echo 'rm -rf /' rm",
        "find . -name '*.py'",
        "printf '%s\\n' a",
        "sh check.sh",
        "ls | cat | cat\nls 2>&1",
        "ls | cat | cat -n  # numbered\n\n# and then\ngit status\nls -l 2>&1 | cat",
        "set -euo pipefail\n[ ! -f a.txt ] || cat a.txt",
        "ls | cat | cat\n[ -f a.txt ] && ls 2>&1",
        "echo stash@{0} @{u}..HEAD HEAD^{tree}",
        'echo "^a$|^b$" "5 $ each"',
        ["git", "status"],
        ["ls", "-w", 80],
        ["echo", "$(rm x)", ">", "file", "; rm x"],
    ],
)
def test_a_chain_of_allowed_commands_needs_no_prompt(command):
    assert verdict(RULES, shell(command)).action == "allow"


NEVER_ALLOWED = [
    "echo x > file",
    "echo x >> file",
    "ls && echo x >| file",
    "ls &> file",
    "ls >& file",
    "{ ls; } > file",
    "> file",
    "> file ls",
    "cat < /dev/tcp/example.com/80",
    "ls > /dev/null/../../file",
    "ls >/dev/null extra",
    "PAGER=evil git status",
    "PATH=.; ls",
    "export PATH=.",
    "echo $(id)",
    'echo "a `id`"',
    "echo $HOME",
    'echo "${x:-y}"',
    "echo $((1 + 1))",
    "echo $'\\x41'",
    "echo {a,b}",
    "cat <(id)",
    "cat <<END\n`id`\nEND",
    "cat <<< x",
    "bash -c 'ls'",
    "bash -lc ls",
    "echo ls | sh",
    "echo ls | sh /dev/stdin",
    "env ls",
    "/usr/bin/env ls",
    "time ls",
    "timeout 60 ls tests/*",
    "ls | xargs cat",
    "find . -exec cat {} +",
    "find . -exe[c] cat {} +",
    "eval ls",
    "source x",
    "sudo ls",
    "printf -v 'a[$(id)]' x",
    "printf %n PATH; ls",
    "echo {PATH}>/dev/null; ls",
    "echo @{a},b}",
    "echo @{a..c}",
    'echo "$\\\nHOME"',
    "set -k",
    "set -e -- x",
    "[ -v x ]",
    "[ -f $(id) ]",
    "ls | cat | cat\nPATH=. ls 2>&1",
    "ls | cat | cat\n[[ x -eq 1 ]] && ls 2>&1",
    "ls | cat | cat\n[ -v x ] && ls 2>&1",
    "ls() { id; }; ls",
    "for x in a; do ls; done",
    "if ls; then ls; fi",
    "[[ -f x ]]",
    "((x = 1))",
    "l* x",
    "ls 'unclosed",
    "ls &&",
    "ls\r\nls",
    "git status\n\\\nid",
    "ls\\\nof",
    "ls\0; id",
    "ls == 2>&1",
    "# only a comment",
    "",
    ["bash", "-c", "ls"],
    ["env", "ls"],
    ["find", ".", "-exec", "cat", "{}", ";"],
    [],
]


@pytest.mark.parametrize("command", NEVER_ALLOWED)
def test_a_redirect_assignment_substitution_or_wrapper_matches_no_allow_rule(command):
    assert verdict(RULES, shell(command)).action == "ask"
    assert verdict(ALL_SHELL, shell(command)).action == "ask"


@pytest.mark.parametrize(
    "command",
    ["git statusx", "git", "./ls", "/tmp/ls", "git -c core.pager=id status", "git stat*", "sh other.sh"],
)
def test_an_allow_rule_matches_only_the_exact_words(command):
    assert verdict(RULES, shell(command)).action == "ask"


@pytest.mark.parametrize(
    "command",
    [
        "ls; rm x",
        "ls | rm x",
        "ls & /bin/rm x",
        "\\rm x",
        "r''m x",
        "/bin/r? x",
        "echo $(rm x)",
        "X=`rm x` ls",
        "ls > $(rm x)",
        "cat <<END\n`rm x`\nEND",
        "cat <<END && rm x\ntext\nEND",
        "if ls; then rm x; fi",
        "bash -c 'ls && rm x'",
        "sudo -u root env A=1 timeout 5 rm x",
        "ls | xargs -n 1 rm",
        "find . -exec rm {} \\;",
        "eval \"sh -c 'rm x'\"",
        "ls | cat | cat\nrm x 2>&1",
        "ls | cat | cat\nA=1 rm x 2>&1",
        "ls 2>/dev/null -l; sudo 2>/dev/null rm x",
        pytest.param("sudo rm x # " + "=" * parsing.MAX_MARKS, id="too many marks"),
        pytest.param("ls\n" * parsing.MAX_BYTES + "if A=1 'rm' x; then ls; fi", id="too long"),
        ["rm", "x"],
        ["rm", "x", 1],
        ["sh", "-c", "rm x"],
    ],
)
def test_a_deny_rule_reaches_a_command_wherever_it_is_put(command):
    found = verdict(RULES, shell(command))
    assert (found.action, found.rule) == ("deny", "no-rm")


def test_text_in_a_quoted_here_document_is_not_taken_for_a_command():
    assert verdict(RULES, shell("cat > README.md <<'END'\nRun `rm x`.\nEND")).action == "ask"


@pytest.mark.parametrize(
    "command",
    [
        "ls && git push",
        "git -C site --no-pager push",
        "git $(echo push)",
        "git >/dev/null push",
        "$GIT push",
        "env gi? push",
        "git pu\\\nsh",
        "git {push,origin}",
        "echo push | xargs git",
    ],
)
def test_another_spelling_does_not_lower_a_quorum(command):
    found = verdict(RULES, shell(command))
    assert (found.action, found.approvals) == ("ask", 2)


def test_a_word_further_along_is_not_part_of_the_prefix():
    assert verdict(RULES, shell("git commit -m push")).approvals == 1


def test_an_option_in_a_prefix_matches_with_a_value_joined_to_it():
    rules = policy('prefix = ["git"], action = "allow"', 'prefix = ["git", "--output"], action = "deny"')
    assert verdict(rules, shell("git diff --output=a.txt")).action == "deny"
    assert verdict(rules, shell("git diff --output-indicator-new=+")).action == "allow"


@pytest.mark.parametrize(
    "command",
    [
        "cat .env",
        "cat ./src/../.env",
        "cat /srv/site/.env",
        "echo x > .env",
        "dd if=.env",
        pytest.param("echo " + "x" * parsing.MAX_BYTES + ">.env", id="too long"),
    ],
)
def test_a_path_rule_reaches_the_paths_that_a_command_names(command):
    assert verdict(RULES, shell(command, workspace="/srv/site")).action == "deny"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("ls && make all | cat", "Running a command needs approval, and no rule allows `make all`."),
        ("ls; echo x > out", "`echo x > out` redirects to or from a file, so no rule can allow it."),
        ("ls; rm -r x; make", "`rm -r x` is denied under no-rm."),
    ],
)
def test_the_verdict_names_the_deciding_part(command, reason):
    assert verdict(RULES, shell(command)).reason == reason


@pytest.mark.parametrize(
    "command",
    [
        "ls\n" * (parsing.MAX_PARTS + 1),
        "ls|" * (parsing.MAX_MARKS + 1),
        "ls " + "x" * parsing.MAX_BYTES,
        "( " * 300 + "ls" + " )" * 300,
        "echo " + "$(" * 300 + "ls" + ")" * 300,
        "env " * 5000 + "ls",
        "ls && " * 300 + "ls",
        "eval \"eval 'ls" + "&&a" * 165 + "'" + "&&a" * 165 + '"' + "&&a" * 165,
    ],
    ids=["parts", "marks", "bytes", "subshells", "substitutions", "wrappers", "list", "nested lists"],
)
def test_a_command_past_the_limits_asks_with_the_highest_quorum(command):
    found = verdict(RULES, shell(command))
    assert (found.action, found.approvals) == ("ask", 2)
    assert risk.rate(shell(command)).level == "high"


def test_the_worst_known_commands_are_read_in_bounded_memory_without_a_crash():
    program = """if True:
        import resource
        from approvals_app.shell import parsing
        resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))
        for unit in ("a|", ">:`", "a?"):
            for times in (parsing.MAX_MARKS // 2 - 2, 10_000):
                print(any(part.obstacle for part in parsing.parse("$(( " + unit * times)))
        for code in range(0x100, 0x110000, 0x400):
            parsing.parse("echo {" + chr(code))
        print("survived")
    """
    done = subprocess.run([sys.executable, "-c", program], cwd=CHECKOUT, capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 6 + ["survived"], done.stderr


PIECES = [
    *["aa", "bb", "cc", " ", " ", " aa", " bb", " -x", "; ", " && ", " | ", "\n"] * 5,
    *[
        "'",
        '"',
        "\\",
        "\\\n",
        "#",
        " #",
        "(",
        ")",
        "{",
        "}",
        "{ ",
        "; }",
        "{}",
        ",",
        "!",
        "! ",
        "$",
        "`",
        "&",
    ],
    *["'a b'", '"a b"', "''", '"\\""', "=", "==", "=~ ", ">", "<", "2", " 2>&1", " >/dev/null", "\t", "\r"],
    *["\f", "\v", "é", "\u00a0", "\u2028", "%", "@", "+", ":", "]", "^", "-", ".", "$(", "<<", "|&", "\\ "],
    *["@{u}", '$|"', "aa | bb | cc\n"],
]


def test_bash_runs_only_what_the_parser_says_it_understood(tmp_path):
    """Seeded. With no program on the path, bash reports each command that it would have started."""
    chance, understood = random.Random(11), {}
    for _ in range(15_000):
        command = "aa" * chance.randrange(2) + "".join(chance.choices(PIECES, k=chance.randint(1, 8)))
        parts = parsing.parse(command)
        assert parts
        if not any(part.obstacle for part in parts):
            understood[command] = {tuple(word.text for word in part.words) for part in parts}
    oddest = sorted(understood, key=lambda command: -len(set(command) - set("abc -x")))[:500]
    assert len(oddest) == 500
    reports, empty = tmp_path / "reports", tmp_path / "empty"
    reports.mkdir()
    empty.mkdir()
    harness = """
        command_not_found_handle() { printf '%s\\0' "$@" > "$REPORTS/$number.$BASHPID"; }
        number=0
        while IFS= read -r -d '' line; do (eval -- "$line"; wait) </dev/null; number=$((number + 1)); done
    """
    subprocess.run(
        [shutil.which("bash"), "--norc", "-c", harness],
        input="".join(f"{command}\0" for command in oddest).encode(),
        # A rule sees `~` as it is written, so here it must expand to itself.
        env={"HOME": "~", "PATH": str(empty), "REPORTS": str(reports), "LANG": "C.UTF-8"},
        cwd=empty,
        capture_output=True,
        timeout=150,
    )
    started = list(reports.iterdir())
    assert len(started) > 500
    wrong = [
        (oddest[int(report.stem)], words)
        for report in started
        if (words := tuple(report.read_bytes().decode().split("\0")[:-1]))
        not in understood[oddest[int(report.stem)]]
    ]
    assert wrong == []
    assert list(empty.iterdir()) == []
