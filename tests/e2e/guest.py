"""A virtual machine with Debian's kernel, systemd and cgroup v2, for what the tests may not do to the host.

It is emulated, and has no network but its own loopback. Its root is in memory, with the host's /usr mounted read-only and
an installation of the build in /usr/local. The kernel is unpacked in build-guests/; delete that to fetch it afresh.
"""
import dataclasses
import itertools
import lzma
import re
import select
import shutil
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import harness
from systems import call, private_apt

STORE = harness.TOP / "build-guests"
# Emulation is tens of times slower than the host.
TIMEOUT_S = 400
# In an order in which they can be loaded. A kernel may have some of them built in.
MODULES = ["virtio", "virtio_ring", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci", "virtio_console",
           "netfs", "fscache", "9pnet", "9pnet_virtio", "9p"]


@dataclasses.dataclass(frozen=True)
class Machine:
    architecture: str  # as Debian names it
    suite: str
    emulator: tuple
    console: str
    usr: Path = Path("/usr")

    @property
    def folder(self):
        return STORE / f"{self.suite}-{self.architecture}"

    def fetch(self):
        """Provides the kernel, and the files that its first process needs."""
        if self.folder.exists():
            return
        STORE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=STORE) as name:
            work = Path(name)
            apt = private_apt(work, self.suite, self.architecture)
            needs = call("apt-cache", *apt[2:], "depends", f"linux-image-{self.architecture}")
            kernel = re.search(r"Depends: (linux-image\S+)", needs)[1]
            call(*apt, "download", kernel, "busybox-static", cwd=work)
            (work / "root").mkdir()
            files = {kernel: ["*/vmlinuz-*", "*/virtio*", "*/9p*", "*/kernel/fs/*"], "busybox": ["*bin/busybox"]}
            for package, wanted in files.items():
                call("sh", "-c", 'dpkg-deb --fsys-tarfile "$0" | tar -x --wildcards "$@"', next(work.glob(f"{package}*.deb")),
                     *wanted, cwd=work / "root")
            (work / "kept/modules").mkdir(parents=True)
            for index, module in enumerate(MODULES):
                for path in (work / "root").rglob(f"{module}.ko*"):
                    shutil.move(path, work / f"kept/modules/{index:02}-{path.name}")
            shutil.move(next((work / "root").rglob("bin/busybox")), work / "kept")
            (work / "kept/kernel").write_bytes(uncompressed(next((work / "root").glob("boot/vmlinuz-*")).read_bytes()))
            (work / "kept").rename(self.folder)


# This processor lacks XSAVE, as the default ones of virtual machines do, and the host's does not.
X86_64 = Machine("amd64", "bookworm", ("qemu-system-x86_64", "-machine", "pc", "-cpu", "Nehalem"), "ttyS0")


def uncompressed(kernel):
    """An emulated kernel would take seconds to unpack itself."""
    start = kernel.find(b"\xfd7zXZ\0\0\x01")
    return kernel if start < 0 else lzma.LZMADecompressor().decompress(kernel[start:])


def initramfs(files):
    """A cpio archive of executable files, given by name."""
    archive = b""
    for number, (name, content) in enumerate([*files.items(), ("TRAILER!!!", b"")]):
        fields = [number, stat.S_IFREG | 0o755, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0]
        for part in (f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode(), content):
            archive += part + bytes(-len(part) % 4)
    return archive


class Guest:
    """The folder `shared` is /shared in the guest. `root` is /mnt, and its etc/ and usr/local/ are copied into place."""

    def __init__(self, machine, root):
        harness.need(machine.emulator[0])
        machine.fetch()
        self.folder = Path(tempfile.mkdtemp(dir=harness.SCRATCH))
        self.shared, self.numbers = self.folder / "shared", itertools.count()
        self.shared.mkdir()
        self.shared.chmod(0o755)
        files = [machine.folder / "busybox", *(machine.folder / "modules").iterdir(), *(harness.TESTS / "guest").iterdir()]
        (self.folder / "initramfs").write_bytes(initramfs({path.name: path.read_bytes() for path in files}))
        shares = {"usr": f"{machine.usr},readonly=on", "root": f"{root},readonly=on", "shared": self.shared}
        # The first two switch off checks of time, which a busy host would fail.
        options = f"no_timer_check nowatchdog console={machine.console} quiet panic=-1 mitigations=off cryptomgr.notests"
        self.emulator = subprocess.Popen(
            [*machine.emulator, "-accel", "tcg", "-m", "2G", "-nodefaults", "-no-user-config", "-no-reboot",
             "-nic", "none", "-display", "none", "-serial", f"file:{self.folder}/console",
             "-kernel", machine.folder / "kernel", "-initrd", self.folder / "initramfs", "-append", options,
             "-device", "virtio-serial-pci", "-chardev", "stdio,id=agent,signal=off", "-device", "virtserialport,chardev=agent",
             *(word for tag, path in shares.items()
               for word in ("-virtfs", f"local,mount_tag={tag},security_model=none,multidevs=remap,path={path}"))],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0,
            preexec_fn=lambda: harness.LIBC.prctl(1, 9, 0, 0, 0))  # PR_SET_PDEATHSIG, SIGKILL
        self.answer("the boot")

    def close(self):
        self.emulator.kill()
        self.emulator.communicate()

    def answer(self, what):
        line = select.select([self.emulator.stdout], [], [], TIMEOUT_S)[0] and self.emulator.stdout.readline()
        if not line:
            self.emulator.kill()
            raise AssertionError(f"no answer to {what}; the console:\n{(self.folder / 'console').read_text(errors='replace')}")
        return int(line)

    def run(self, script):
        """Runs a script for sh -e as root. Returns its exit status, and both its outputs as one text."""
        path = self.shared / f"script{next(self.numbers)}"
        path.write_text(script)
        self.emulator.stdin.write(f"{path.name}\n".encode())
        return self.answer(script), path.with_suffix(".out").read_text(errors="replace")

    def output_of(self, script):
        status, output = self.run(script)
        assert status == 0, f"{script}\nexited with {status}:\n{output}"
        return output

    def read(self, name):
        """A file in /shared, which is empty until it exists."""
        return (self.shared / name).read_text(errors="replace") if (self.shared / name).exists() else ""


def wait_for(read, pattern, count=1, pause_s=0.1):
    """Calls `read` until its text has that many matches, and returns the text."""
    deadline = time.monotonic() + TIMEOUT_S
    while len(re.findall(pattern, text := read(), re.M)) < count:
        assert time.monotonic() < deadline, f"{pattern!r} did not come {count} times:\n{text}"
        time.sleep(pause_s)
    return text
