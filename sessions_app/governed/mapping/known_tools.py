"""The tools of the coding agents, and which of ours each one is."""

from collections.abc import Mapping
from typing import NamedTuple

from events_app.payloads.calls import Tier

GATEWAY = "mcp-gateway"


class Known(NamedTuple):
    """`names` gives, for each argument of our tool, the agent's name for it."""

    ours: str
    tier: Tier
    names: Mapping[str, str] = {}
    optional: tuple[str, ...] = ()


def _untranslated(tier: Tier, tools: str) -> dict[str, Known]:
    return {tool: Known(tool, tier) for tool in tools.split()}


_SHELL = Known("shell", Tier.T3, {"command": "command"})
_READ = Known("read_file", Tier.T1, {"path": "file_path"})
_WRITE = Known("write_file", Tier.T2, {"path": "file_path", "content": "content"})
_EDIT = Known("edit_file", Tier.T2, {"path": "file_path", "old": "old_string", "new": "new_string"})

PATCH = Known("edit_file", Tier.T2, {"patch": "command"})

TOOLS: Mapping[str, Mapping[str, Known]] = {
    "claude-code": {
        "Bash": _SHELL,
        "Monitor": _SHELL,
        "Read": _READ,
        "Write": _WRITE,
        "Edit": _EDIT,
        "NotebookEdit": Known("edit_file", Tier.T2, {"path": "notebook_path", "new": "new_source"}, ("new",)),
        "Grep": Known("search", Tier.T1, {"path": "path", "glob": "glob"}, ("path", "glob")),
        "Glob": Known("list_dir", Tier.T1, {"path": "path", "glob": "pattern"}, ("path",)),
        "WebFetch": Known("http_fetch", Tier.T3, {"url": "url"}),
        **_untranslated(Tier.T3, "WebSearch Agent Workflow"),
        **_untranslated(
            Tier.T0,
            "ToolSearch ListAgents CronList ReportFindings TodoWrite TaskCreate TaskUpdate TaskGet TaskList "
            "TaskOutput AskUserQuestion EnterPlanMode ExitPlanMode",
        ),
    },
    "codex": {
        "Bash": _SHELL,
        "apply_patch": PATCH,
        "view_image": Known("read_file", Tier.T1, {"path": "path"}),
        **_untranslated(Tier.T3, "collaborationspawn_agent"),
        **_untranslated(Tier.T0, "clocksleep collaborationwait_agent update_plan request_user_input"),
    },
    "gemini": {
        "run_shell_command": Known("shell", Tier.T3, {"command": "command", "cwd": "dir_path"}, ("cwd",)),
        "read_file": _READ,
        "write_file": _WRITE,
        "replace": _EDIT,
        "list_directory": Known("list_dir", Tier.T1, {"path": "dir_path"}, ("path",)),
        "glob": Known("list_dir", Tier.T1, {"path": "dir_path", "glob": "pattern"}, ("path",)),
        "grep_search": Known(
            "search", Tier.T1, {"path": "dir_path", "glob": "include_pattern"}, ("path", "glob")
        ),
        # It has no field for the address, which stands somewhere in the prompt.
        "web_fetch": Known("http_fetch", Tier.T3, {"prompt": "prompt"}),
        **_untranslated(Tier.T3, "google_web_search invoke_agent"),
        **_untranslated(
            Tier.T0,
            "update_topic write_todos complete_task enter_plan_mode list_background_processes "
            "read_background_output ask_user",
        ),
    },
}
