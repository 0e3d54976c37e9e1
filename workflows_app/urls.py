from django.urls import path

from workflows_app import api

urlpatterns = [
    path("workflows", api.WorkflowList.as_view()),
    path("workflows/<str:workflow_id>", api.WorkflowItem.as_view()),
]
