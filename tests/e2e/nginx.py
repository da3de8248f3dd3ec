"""An nginx of our own, in a test's folder."""
import socket
import unittest
from pathlib import Path

import harness


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start(test, server, http="", main="", workers=1):
    """The arguments are directives for these contexts. Gives the master and its workers' pids."""
    harness.need("nginx")
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (test.folder / "nginx.conf").write_text(f"""
        {main} daemon off; worker_processes {workers}; pid nginx.pid; error_log stderr notice; events {{}}
        http {{ access_log off; keepalive_requests 100000000; {temporary} {http} server {{ {server} }} }}""")
    master = test.spawn("nginx", "-e", "stderr", "-p", test.folder, "-c", "nginx.conf")
    return master, [int(master.expect(r"start worker process (\d+)\n")[1]) for _ in range(workers)]


def load_lua():
    """The directives that load the Lua module."""
    modules = Path("/usr/lib/nginx/modules")
    if not (modules / "ngx_http_lua_module.so").exists():
        raise unittest.SkipTest("nginx's Lua module is not installed")
    return f"load_module {modules}/ndk_http_module.so; load_module {modules}/ngx_http_lua_module.so;"
