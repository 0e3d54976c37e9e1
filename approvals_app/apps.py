from django.apps import AppConfig


class ApprovalsConfig(AppConfig):
    name = "approvals_app"
    verbose_name = "Approvals"

    def ready(self) -> None:
        from approvals_app.brake import state as brake
        from approvals_app.doctor import check_approvers, check_notifications, check_policy
        from approvals_app.history import amounts, ledger
        from approvals_app.notifications.targets import CHANNELS, WEBHOOKS
        from approvals_app.projection import project_approvals, project_grants, project_policies
        from events_app import projections
        from events_app.common import doctor
        from events_app.common.config import sections
        from events_app.store import erasing, listeners

        sections.register(CHANNELS, WEBHOOKS)
        projections.register(project_approvals, project_grants, project_policies, brake.project_pauses)
        listeners.join_transactions(brake.guard)
        listeners.join_transactions(ledger.guard)
        erasing.also_keep(amounts.to_keep)
        doctor.register(check_policy, check_approvers, check_notifications)
