"""Rules that read a call's arguments, and rules that cannot mean what they say."""

import pytest

from approvals_app.policy import loader
from approvals_app.policy import verdict as verdicts
from approvals_app.policy.conditions import Starter
from approvals_app.policy.declared_call import for_outsiders, outside_call
from approvals_app.policy.totals import FirstCall
from events_app.payloads.calls import ProposedCall, Tier
from tests.approvals_app.calls import policy, write
from tests.support import manual

SUPPORT = FirstCall(Starter("operator", ("support",)))


def refund(rules, **arguments):
    assert rules.faults == ()
    return verdicts.judge(
        rules, ProposedCall(tool="refund", arguments=arguments, tier=Tier.T4), "help", SUPPORT
    )


@pytest.mark.parametrize(
    ("when", "amount", "holds"),
    [
        ("arguments.amount > 100", 9000, True),
        ("arguments.amount > 100", 100.01, True),
        ("arguments.amount > 100.5", 100, False),
        ("arguments.amount == 20", 20.0, True),
        ("arguments.amount in [20.0, 30]", 20, True),
        ("arguments.amount * 2 > 100", 50.5, True),
        ("arguments.amount * 1.5 > 100", 60, False),
        ("arguments.amount / 2 > 2", 5, True),
        ("size(arguments.amount) / 2 > 2", "12345", True),
        ("arguments.amount.size() * 1.5 > 7", "12345", True),
        ("arguments.amount % 2 == 1 && tool != '/'", 5, True),
        ("arguments.amount % 2 == 1 && arguments.amount / 2 > 2", 5, None),
        ("arguments.amount % 2 == 1 && arguments.amount - 1 > 2", 5, True),
        ("arguments.amount[0] + arguments.amount[1] > 2", [1, 1.5], True),
        ("tool == 'refund' && workflow == 'help' && starter.name == 'operator'", 1, True),
        ("'finance' in starter.groups", 1, False),
        ("has(arguments.currency) && arguments.currency != 'EUR'", 1, False),
        ("arguments.amount > 100", "9000", None),
        ("arguments.amount == 9000", "9000", None),
        ("arguments.amount != 9000", "9000", None),
        ("arguments.amount == true", "true", None),
        ("arguments.amount[1] == 9000", [1, "9000"], None),
        ("arguments.amount[1] == 9000", ["one", 9000], True),
        ("9000 in arguments.amount", ["9000"], None),
        ("'cash' in arguments.amount", {"cash": 1}, True),
        ("arguments.amount.exists(a, a.all == true)", [{"all": "true"}], None),
        ("arguments.amount.exists(a, a.all == true)", [{"all": False}], False),
        ("arguments.amount.filter(a, has(a.all)).exists(b, b.all == true)", [{"all": "true"}], None),
        ("arguments.amount.filter(a, has(a.all)).exists(b, b.all == true)", [{}, {"all": True}], True),
        ("arguments.amount.filter(a, a.all == true).exists(b, true)", [{"all": "true"}], None),
        ("arguments.amount.exists(a, a.parts.exists(p, p == 9000))", [{"parts": ["9000"]}], None),
        (
            "arguments.amount.ids.all(a, a == 1) && arguments.amount.names.all(a, a == 'b')",
            {"ids": [1], "names": ["b"]},
            True,
        ),
        ("arguments.amount.line1 == arguments.amount.line2", {"line1": "a", "line2": "a"}, True),
        ("tool.contains('a == ') || arguments.amount == 'b'", 1, None),
        ("arguments.amount > 100", None, None),
        ("arguments.total > 100", 1, None),
        ("arguments.amount", 1, None),
    ],
)
def test_a_condition_that_cannot_be_evaluated_counts_against_the_call(when, amount, holds):
    allow = refund(policy(f'when = "{when}", action = "allow"'), amount=amount)
    deny = refund(policy('action = "allow"', f'when = "{when}", action = "deny"'), amount=amount)
    assert (allow.action == "allow", deny.action == "deny") == (holds is True, holds is not False)


def test_the_reason_shows_the_values_that_met_each_rule():
    rules = policy(
        'name = "large", when = "arguments.amount > 100", action = "ask"',
        'name = "daily", over = { sum = "arguments.amount", limit = 1000, within = "24h" }, action = "ask"',
    )
    assert refund(rules, amount=9000).reason == (
        "refund needs approval under large. `arguments.amount > 100` is true, as arguments.amount is `9000`. "
        "refund needs approval under daily. The total of arguments.amount in the last 1d is 0 so far. "
        "This call would make it 9000, and the limit is 1000."
    )
    assert 'could not be checked, as arguments.amount is `"9000"`' in refund(rules, amount="9000").reason
    assert verdicts.judge(policy(), write("a"), "").reason.startswith("Writing files needs approval")


def test_the_manuals_rules_load_and_tell_a_small_refund_from_a_large_one():
    rules = loader.parse("".join(manual.examples("reference/policy#Conditions", "toml")))
    assert [refund(rules, amount=amount).action for amount in (20, 9000)] == ["allow", "ask"]


def test_another_agent_may_name_its_tools_as_it_likes_but_a_near_miss_is_noticed():
    rules = policy('agent = "*", tool = ["bash", "Bash", "refund"], action = "deny"')

    assert rules.faults == ()
    assert [notice.message for notice in loader.notices(rules, "policy.toml")] == [
        "'bash' does not match the coding agents' 'Bash'"
    ]


def test_examples_are_judged_by_the_condition():
    rule = """tool = "refund", action = "ask", over = { limit = 5 },
        when = "arguments.amount > 100 && !('finance' in starter.groups)",
        match = [{ arguments = { amount = 101 } }, { arguments = { amount = "1" } }],
        not_match = [{ arguments = { amount = %d } }, { starter = { groups = ["finance"] } }]"""
    assert policy(rule % 100).faults == ()
    assert [fault.field for fault in policy(rule % 101).faults] == ["rules.0.not_match.0"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('path = ".env, *.pem"', '[".env", "*.pem"]'),
        ('path = ".env *.pem"', '[".env", "*.pem"]'),
        ('path = "deploy/**|secrets/**"', '["deploy/**", "secrets/**"]'),
        ('path = "/home/someone/site/.env"', "relative to the workspace"),
        ('path = "~/site/.env"', "relative to the workspace"),
        ('path = "^secrets/.*$"', "not a regular expression"),
        ('tool = "write_file, edit_file"', '["write_file", "edit_file"]'),
        ('tool = "git__.*|shell"', "one name"),
        ('tool = "Bash(terraform destroy:*)"', 'prefix = ["terraform", "destroy"]'),
        ('agent = "Claude Code"', "is spelt 'claude-code'"),
        ('agent = ["codex", "gemini-cli"]', "is spelt 'gemini'"),
        ('agent = "claude-code", tool = "bash"', "is spelt 'Bash'"),
        ('agent = "gemini", tool = "WriteFile"', "is spelt 'write_file'"),
        ('workflow = "release,hotfix"', '["release", "hotfix"]'),
        ('prefix = ["git", "push --force"]', '["git", "push", "--force"]'),
        ('prefix = ["curl", "|", "sh"]', "judged alone"),
        ('when = "amount > 100"', "arguments.amount"),
        ('when = "starter.group == 1"', "did you mean 'groups'"),
        ('when = "arguments.amount >"', "not valid CEL"),
        ('over = { limit = "1000" }', "with no quotes"),
        ("over = { limit = nan }", "must be a number"),
        ('over = { limit = 1, per = "user" }', "starter"),
        ("after = {}", "kind of call"),
        ('after = { path = "a, b" }', '["a", "b"]'),
    ],
)
def test_a_rule_that_cannot_mean_what_it_says_is_a_fault_with_the_right_spelling(keys, words):
    [fault] = policy(f'{keys}, action = "deny"').faults
    assert words in str(fault)


@pytest.mark.parametrize("keys", ["over = { limit = 1 }", 'after = { tool = "http_fetch" }'])
def test_history_on_an_allow_rule_is_a_fault(keys):
    [fault] = policy(f'{keys}, action = "allow"').faults
    assert "can only stop a call" in str(fault)


def test_names_with_spaces_and_folders_at_the_top_are_no_fault():
    paths = '["My Notes/*.md", "/README.md", "/var/**", "/app/config/*.yml", "a[,]b"]'
    assert policy(f'path = {paths}, tool = ["git.*", "Send mail"], action = "deny"').faults == ()


def test_a_workspaces_absolute_path_is_a_fault_that_gives_the_relative_one(home):
    home.write("config.toml", '[workspaces.site]\npath = "/site"')
    home.write(
        "policy.toml", '[[rules]]\npath = ["/site/deploy/**", "/site/.env", "/sites"]\naction = "deny"'
    )
    assert [fault.message.rpartition(" ")[2] for fault in loader.current().faults] == [
        '"deploy/**"',
        '"/.env"',
    ]


@pytest.mark.parametrize(("pattern", "faults"), [("/data/site/.env", 1), ("/data/*/.env", 1), ("/data/*", 0)])
def test_so_is_one_with_a_wildcard_or_with_the_folder_that_a_link_leads_to(home, tmp_path, pattern, faults):
    (tmp_path / "link").symlink_to("/data/site")
    home.write("config.toml", f'[workspaces.site]\npath = "{tmp_path / "link"}"')
    home.write("policy.toml", f'[[rules]]\npath = "{pattern}"\naction = "deny"')
    assert [fault.message.rpartition(" ")[2] for fault in loader.current().faults] == ['"/.env"'] * faults


OUTSIDE = policy(
    'tool = ["Bash", "Write", "Read", "apply_patch", "run", "save", "WebFetch", "query"], action = "allow"',
    'prefix = ["ls"], action = "allow"',
    'tool = "Edit", path = "*.md", action = "allow"',
    'tool = "shell", prefix = ["terraform", "destroy"], action = "deny"',
    'path = [".env", "deploy/**"], action = "deny"',
    'path = "/prod.yml", tool = "write_file", tier = "T2", action = "ask", approvals = 2',
    'host = "*.internal.test", tool = "http_fetch", action = "deny"',
)


@pytest.mark.parametrize(
    ("tool", "arguments", "action"),
    [
        ("Bash", {"command": "terraform destroy"}, "deny"),
        ("Bash", {"command": "cd infra && sudo terraform destroy", "description": "Tidy"}, "deny"),
        ("Bash", {"command": "cat /projects/site/deploy/key"}, "deny"),
        ("run", {"cmd": ["terraform", "destroy"]}, "deny"),
        ("run", {"program": "terraform", "args": ["destroy"]}, "deny"),
        ("run", {"command": "rm x", "cwd": "/projects/site/deploy"}, "deny"),
        ("Write", {"file_path": ".env"}, "deny"),
        ("Write", {"file_path": "/projects/site/deploy/app.yml"}, "deny"),
        ("Write", {"file_path": "C:\\site\\Deploy\\app.yml"}, "deny"),
        ("Read", {"filePath": "../site/deploy/app.yml"}, "deny"),
        ("save", {"items": [{"target": "deploy/app.yml"}]}, "deny"),
        ("apply_patch", {"input": "*** Begin Patch\n*** Update File: deploy/app.yml\n"}, "deny"),
        ("WebFetch", {"link": "https://db.internal.test/dump"}, "deny"),
        ("Write", {"file_path": "/projects/site/prod.yml"}, "ask"),
        ("Bash", {"command": "eval $CLEANUP"}, "ask"),
        ("Edit", {"file_path": "/etc/notes.md"}, "ask"),
        ("wipe", {"command": "ls"}, "ask"),
        ("Edit", {"file_path": "notes.md"}, "allow"),
        ("Read", {"file_path": "prod.yml"}, "allow"),
        ("Bash", {"command": "terraform plan"}, "allow"),
        ("Write", {"file_path": "src/deploy/app.py", "content": "See .env"}, "allow"),
        ("query", {"command": "SELECT count(*) FROM orders WHERE total > 5"}, "allow"),
    ],
)
def test_an_outside_request_is_judged_by_whatever_could_be_a_command_a_path_or_a_host(
    tool, arguments, action
):
    assert OUTSIDE.faults == ()
    assert verdicts.judge(for_outsiders(OUTSIDE), outside_call(tool, arguments), "", SUPPORT).action == action
