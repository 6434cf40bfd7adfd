"""An auth manager that hides one DAG from the viewer, as those with permissions for each DAG can."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class HidingAuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **more):
        hidden = details is not None and details.id == "ops_preview" and user.get_name() == "viewer"
        return not hidden and super().is_authorized_dag(user=user, details=details, **more)
