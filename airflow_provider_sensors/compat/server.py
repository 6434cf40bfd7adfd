"""
Re-exports the names by which Airflow's API server identifies a user and checks the user's permissions.

Only ``admin/api/security.py`` imports this module, for the API and the page.
"""

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails, VariableDetails
from airflow.api_fastapi.core_api.security import GetUserDep, bearer_scheme, get_user

__all__ = [
    "BaseUser",
    "DagAccessEntity",
    "DagDetails",
    "GetUserDep",
    "VariableDetails",
    "bearer_scheme",
    "get_auth_manager",
    "get_user",
]
