"""Stand-ins for what only Databricks has: its runtime's login, and its command."""

import sys

_NAMESPACE = """
class UserNamespaceInitializer:
    getOrCreate = classmethod(lambda cls: cls())
    get_namespace_globals = dict
"""
_RUNTIME = """
def init_runtime_native_auth():
    return {host!r}, lambda: {{"Authorization": "Bearer " + open({file!r}).read()}}
"""
_COMMAND = """#!{python}
import datetime, json, sys
with open({log!r}, "a") as log:
    print(*sys.argv[1:], file=log)
token = open({file!r}).read()
if not token:
    sys.exit("Error: databricks OAuth is not configured for this host")
expiry = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(hours=1)
print(json.dumps({{"access_token": token, "token_type": "Bearer", "expiry": expiry.isoformat()}}))
"""


def runtime(folder, host, token):
    """Lays out the module from which the real SDK takes a notebook's login.

    The folder goes on Python's path. Its file `token` holds the token.
    """
    (folder / "dbruntime").mkdir(parents=True)
    (folder / "dbruntime" / "__init__.py").write_text(_NAMESPACE)
    (folder / "token").write_text(token)
    code = _RUNTIME.format(host=host, file=str(folder / "token"))
    (folder / "dbruntime" / "sdk_credential_provider.py").write_text(code)
    return folder


def command(folder, token):
    """Lays out a `databricks` that prints what its file `token` holds, and notes calls in `log`."""
    folder.mkdir()
    (folder / "token").write_text(token)
    places = {"file": str(folder / "token"), "log": str(folder / "log")}
    (folder / "databricks").write_text(_COMMAND.format(python=sys.executable, **places))
    (folder / "databricks").chmod(0o755)
    return folder
