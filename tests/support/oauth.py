"""An OAuth2 authorization server for client credentials, on a ``Server``."""

import base64
import uuid
from urllib.parse import parse_qsl, unquote

from tests.support.http import Answer


class Authority:
    """Gives tokens at ``/token``, to a client that sends its id and secret ``by`` one of three ways."""

    def __init__(self, server, by="header", life=3600):
        self.by, self.life, self.secret = by, life, f"hunter2 +/:{uuid.uuid4().hex}"
        self.url = f"{server.url}/token"
        self.issued, self.valid, self.forms = [], set(), []
        server.routes["/token"] = self._token

    def connection(self, host, **extra):
        extra = {"token_url": self.url, **extra}
        return {"conn_type": "http", "host": host, "login": "app", "password": self.secret, "extra": extra}

    def guard(self, route):
        def guarded(request):
            if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.valid:
                return Answer(status=401)
            return route(request) if callable(route) else route

        return guarded

    def _token(self, request):
        self.forms.append(form := dict(parse_qsl(request.body.decode())))
        basic = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        given = {
            "header": map(unquote, basic.split(":")),
            "unencoded header": basic.split(":", 1),
            "form": map(form.get, ("client_id", "client_secret")),
        }
        if list(given[self.by]) != ["app", self.secret] or form["grant_type"] != "client_credentials":
            return Answer({"error": "invalid_client", "error_description": self.secret}, 401)
        self.issued.append(token := f"hunter2-{uuid.uuid4().hex}")
        self.valid.add(token)
        return {"access_token": token, "token_type": "bearer", "expires_in": self.life}
