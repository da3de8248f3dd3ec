"""A PostgreSQL cluster of our own, in a temporary folder and on a unix socket."""
import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

import harness
from harness import output_of

# The server refuses root, and initdb a user without a name.
AS_SERVER_USER = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []


def installations():
    """The bin folders in MEMATTACH_POSTGRES, or else Debian's 15."""
    debians = max(Path("/usr/lib/postgresql").glob("*/bin"), default="/usr/lib/postgresql/bin")
    return [Path(folder) for folder in os.environ.get("MEMATTACH_POSTGRES", str(debians)).split(":")]


class Cluster:
    def __init__(self, programs):
        harness.need(programs / "initdb")
        self.programs, self.server = programs, None
        self.folder = Path(tempfile.mkdtemp(dir=harness.SCRATCH))
        if AS_SERVER_USER:
            shutil.chown(self.folder, 65534, 65534)
        output_of(*AS_SERVER_USER, programs / "initdb", "--no-sync", "--no-locale", "-A", "trust", "-U", "postgres", "data",
                  cwd=self.folder)
        self.major = int((self.folder / "data/PG_VERSION").read_text().split(".")[0])

    @contextlib.contextmanager
    def running(self, *wrapper):
        settings = ["listen_addresses=", "fsync=off", "autovacuum=off", "jit=off", "max_parallel_workers_per_gather=0",
                    "log_min_error_statement=panic", "wal_level=logical", "dynamic_shared_memory_type=mmap"]
        self.server = harness.Process([*AS_SERVER_USER, *wrapper, self.programs / "postgres", "-D", "data", "-k", self.folder,
                                       *(f"--{setting}" for setting in settings)], cwd=self.folder)
        try:
            self.server.expect("ready to accept connections")
            yield self
        finally:
            self.server.child.send_signal(signal.SIGINT)
            self.server.status()
            self.server.close()

    def client(self, program, *options):
        return [self.programs / program, "-h", self.folder, "-p", "5432", "-U", "postgres", *options, "postgres"]

    def psql(self):
        return self.client("psql", "-XAtq")

    def query(self, sql):
        return output_of(*self.psql(), input=sql).strip()


class Session(harness.Process):
    """One backend, through psql."""

    def __init__(self, cluster):
        super().__init__(cluster.psql())
        self.backend = int(self.query("select pg_backend_pid();"))

    def query(self, sql):
        self.send(f"{sql}\n\\echo (answered)\n")
        return self.expect(r"(?s)(.*?)\(answered\)\n")[1].strip()

    def await_pgbench(self, clients):
        """The backends of its clients, as opposed to the one that it uses as it starts."""
        found = set()
        sql = "select pid from pg_stat_activity where application_name = 'pgbench' and query ~ '^(BEGIN|END|UPDATE)';"
        harness.wait_until(lambda: found.update(self.query(sql).split()) or len(found) == clients, "every client works")
        return found
