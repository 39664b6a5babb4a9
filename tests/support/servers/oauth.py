"""The OAuth service of a Databricks workspace: discovery, and tokens for a service principal."""

import base64
import threading
import time
import uuid
from urllib.parse import parse_qsl

from .loopback import Reply


class TokenIssuer:
    client_id = "test-client"
    client_secret = "test-client-secret"

    def __init__(self, lifetime):
        self.lifetime = lifetime
        self.issued = 0
        self._expiries = {}
        self._lock = threading.Lock()

    def accepts(self, token):
        return time.monotonic() < self._expiries.get(token, 0)

    def revoke(self):
        self._expiries.clear()

    def respond(self, request):
        """The reply, or `None` if the request is not for this service."""
        oidc = f"{request.origin}/oidc"
        match request.method, request.path:
            case "GET", "/.well-known/databricks-config":
                return Reply.json({"oidc_endpoint": oidc})
            case "GET", "/oidc/.well-known/oauth-authorization-server":
                return Reply.json(
                    {
                        "authorization_endpoint": f"{oidc}/v1/authorize",
                        "token_endpoint": f"{oidc}/v1/token",
                    }
                )
            case "POST", "/oidc/v1/token":
                return self._issue(request)
        return None

    def _issue(self, request):
        basic = base64.b64encode(f"{self.client_id}:{self.client_secret}".encode()).decode()
        if request.headers.get("Authorization") != f"Basic {basic}":
            problem = {"error": "invalid_client", "error_description": "Unknown client or secret"}
            return Reply.json(problem, 401)
        form = dict(parse_qsl(request.body.decode()))
        if (form.get("grant_type"), form.get("scope")) != ("client_credentials", "all-apis"):
            problem = {"error": "invalid_request", "error_description": "Wrong grant or scope"}
            return Reply.json(problem, 400)
        token = f"test-oauth-{uuid.uuid4().hex}"
        with self._lock:
            self.issued += 1
            self._expiries[token] = time.monotonic() + self.lifetime
        return Reply.json(
            {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime}
        )
