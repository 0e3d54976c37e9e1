from django.apps import AppConfig


class SessionsConfig(AppConfig):
    name = "sessions_app"
    verbose_name = "Sessions"

    def ready(self) -> None:
        from approvals_app.policy import loader
        from approvals_app.requests import edits
        from events_app import projections
        from events_app.audit import export
        from events_app.common import doctor, masking
        from events_app.common.config import sections
        from events_app.store import listeners
        from sessions_app import runners, secrets, selectors, teams
        from sessions_app.actions.projection import project_actions
        from sessions_app.captions import project_captions
        from sessions_app.erasure.retention import RETENTION
        from sessions_app.governed import services as governed
        from sessions_app.governed.mapping.known_tools import TOOLS as AGENTS_TOOLS
        from sessions_app.governed.models import project_governed
        from sessions_app.guided.models import project_guided_session
        from sessions_app.hosted import cancellation, tool_calls
        from sessions_app.inference.config import PROVIDERS
        from sessions_app.inference.doctor import check_providers
        from sessions_app.live import layer, wakeups
        from sessions_app.projection import project_restrictions, project_session
        from sessions_app.tools import doctor as tool_checks
        from sessions_app.tools import registry
        from sessions_app.tools.config import LANGUAGE_SERVERS, MCP_SERVERS, TOOLS
        from sessions_app.tools.network.credentials import CREDENTIALS
        from sessions_app.tracing.follower import check_tracing
        from sessions_app.triggers.models import project_triggers
        from sessions_app.triggers.scheduler import check_triggers
        from sessions_app.workspaces import WORKSPACES
        from workflows_app.hosted import known_tools

        sections.register(PROVIDERS, TOOLS, MCP_SERVERS, LANGUAGE_SERVERS, WORKSPACES)
        sections.register(CREDENTIALS, secrets.SECRETS, RETENTION)
        projections.register(
            project_session,
            project_restrictions,
            project_captions,
            project_actions,
            project_governed,
            project_guided_session,
            project_triggers,
        )
        doctor.register(teams.check_teams)
        doctor.register(
            check_providers, layer.check_redis, check_tracing, check_triggers, *tool_checks.CHECKS
        )

        # The packages below this one cannot import these for themselves.
        edits.use_inspector(tool_calls.inspect_edit)
        edits.use_governed_inspector(governed.inspect_edit)
        loader.use_workspaces(lambda: [table.path for table in WORKSPACES.current().values()])
        loader.use_agents(
            {agent: {*own, *(tool.ours for tool in own.values())} for agent, own in AGENTS_TOOLS.items()}
        )
        known_tools.use_tools(registry.known_parameters)
        export.use_descendants(selectors.descendants)
        masking.use_secrets(secrets.current)

        listeners.subscribe(cancellation.notice_committed)
        listeners.subscribe(wakeups.announce)
        if runners.is_cluster():
            from sessions_app.runners.cluster import jobs

            listeners.join_transactions(jobs.enqueue_woken)
