"""The service from which a machine of Google's or Azure's gets its token."""

import time

from .gcs import GcsMock
from .loopback import LoopbackServer, Reply


class MachineIdentity(LoopbackServer):
    """Answers with each of `stumbles` once, and then with a token that `GcsMock` takes."""

    token = GcsMock.token

    def __init__(self, *stumbles):
        self.stumbles = list(stumbles)

    @property
    def env(self):
        host = self.origin.removeprefix("http://")
        return {
            "GCE_METADATA_HOST": host,
            "GCE_METADATA_IP": host,
            "IDENTITY_ENDPOINT": self.origin,
            "AWS_EC2_METADATA_DISABLED": "false",
        }

    def respond(self, request):
        if self.stumbles:
            return Reply(self.stumbles.pop(0))
        expiry = {"expires_in": 3600, "expires_on": str(int(time.time()) + 3600)}
        return Reply.json({"access_token": self.token, **expiry})
