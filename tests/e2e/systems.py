"""Other distributions' C and C++ libraries, unpacked in build-systems/, and how programs come to run on them.

A glibc that is at least as new as the host's can stand in for it. Its files are mounted over the host's in a private
mount namespace, so every program runs on it: the tests' own, our commands, and the servers and interpreters.
The host's programs cannot run on an older glibc, so there the tests' own programs are built against it.
"""
import ctypes
import dataclasses
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
STORE = TESTS.parent / "build-systems"
VARIABLE = "MEMATTACH_TEST_SYSTEM"
TRIPLET, LOADER = "x86_64-linux-gnu", "ld-linux-x86-64.so.2"
CLONE_NEWNS, CLONE_NEWUSER, MS_BIND, MS_REC, MS_PRIVATE = 0x20000, 0x10000000, 0x1000, 0x4000, 0x40000


class Unavailable(Exception):
    """The system cannot be fetched or entered here. The text says why."""


def call(*argv, **options):
    if not shutil.which(argv[0]):
        raise Unavailable(f"{argv[0]} is not installed")
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    if done.returncode:
        raise Unavailable(f"{argv[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def private_apt(work, suite, architecture="amd64"):
    """The command for an apt that knows one of Debian's releases, and keeps its state in `work`."""
    mirrors = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not mirrors:
        raise Unavailable("apt knows no Debian mirror; has `apt-get update` been run?")
    (work / "lists").mkdir()
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (work / "sources.list").write_text(f"deb [signed-by={keyring}] {mirrors[0]} {suite} main\n")
    # apt keeps the host's settings, such as proxies, but not its state and hooks.
    (work / "apt.conf").write_text(f"""
        Dir::Etc {{ SourceList "{work}/sources.list"; SourceParts "/dev/null"; }};
        Dir::State {{ Lists "{work}/lists"; Status "/dev/null"; }};
        Dir::Cache "{work}";
        APT::Architecture "{architecture}";
        #clear APT::Architectures;
        Acquire::Languages "none";
        #clear APT::Update;\n""".replace("    ", ""))
    apt = ["apt-get", "-qq", "-c", work / "apt.conf"]
    call(*apt, "--error-on=any", "update")
    return apt


def minor_version(text):
    return int(re.search(r"\b2\.(\d+)", text)[1])


def host_glibc():
    return minor_version(os.confstr("CS_GNU_LIBC_VERSION"))


@dataclasses.dataclass
class System:
    """A subclass downloads it, and says where its `sysroot`, `library_folders` and `cxx_folders` are."""
    name: str

    @property
    def folder(self):
        return STORE / self.name

    @property
    def glibc(self):
        """The minor version, as its package states it."""
        return minor_version((self.folder / "version").read_text())

    @property
    def is_older(self):
        return self.glibc < host_glibc()

    def find_library(self, name):
        return next((folder / name for folder in self.library_folders() if (folder / name).exists()), None)

    def fetch(self):
        if (self.folder / "version").exists():
            return
        print(f"fetching the libraries of {self.name} into {STORE.name}/", flush=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        STORE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=STORE) as work:
            version = self.download(Path(work))
        # The programs make system calls that old headers do not know.
        for name in ("linux", "asm-generic", f"{TRIPLET}/asm", f"{TRIPLET}/bits/syscall.h"):
            link = self.folder / "kernel" / name.removeprefix(f"{TRIPLET}/")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(f"/usr/include/{name}")
        (self.folder / "version").write_text(version)

    def compiler_flags(self, compiler, flags):
        """What must follow these flags, to build against an older system."""
        folders = self.library_folders()
        added = [f"--sysroot={self.sysroot}", f"-isystem{self.folder}/kernel", f"-isystem{self.folder}/include"]
        if compiler.endswith("++"):
            added += ["-nostdinc++", *(f"-isystem{folder}" for folder in self.cxx_folders())]
        added += [f"-{option}{folder}" for folder in folders for option in "BL"]
        # These are part of libc since 2.34. libpthread repeats some of libc, and must not be loaded for that alone.
        libraries = ["-ldl", "-lrt", "-lutil", "-lpthread"]
        added += libraries if "-static" in flags else ["-Wl,--as-needed", *["-lc"] * ("-pthread" not in flags), *libraries]
        # A library gets no search path, since some are preloaded into our commands.
        if not {"-shared", "-static"} & set(flags):
            added += [f"-Wl,--dynamic-linker={self.find_library(LOADER)},--disable-new-dtags",
                      *(f"-Wl,-rpath,{folder}" for folder in folders)]
        return added

    def replacements(self):
        """Pairs each of the host's files with the one that stands in for it."""
        ours, hosts = self.sysroot / "usr/lib" / TRIPLET, Path("/usr/lib", TRIPLET)
        names = [path.name for pattern in ("ld-*.so.*", "lib*.so.?", "gconv") for path in ours.glob(pattern)]
        return {(hosts / name).resolve(): (ours / name).resolve() for name in names if (hosts / name).exists()}

    def enter(self):
        """Affects the programs that this process runs from now on."""
        os.environ[VARIABLE] = self.name
        if self.is_older:
            return
        libc, user, group = ctypes.CDLL(None, use_errno=True), os.geteuid(), os.getegid()

        def check(result, action):
            if result:
                raise Unavailable(f"cannot {action}: {os.strerror(ctypes.get_errno())}")

        # mount(8) would itself have to run on a half-replaced glibc.
        check(libc.unshare(CLONE_NEWNS | CLONE_NEWUSER * (user != 0)), "make a mount namespace")
        if user != 0:
            for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
                Path("/proc/self", name).write_text(text)
        check(libc.mount(None, b"/", None, ctypes.c_ulong(MS_REC | MS_PRIVATE), None), "make the mounts private")
        for target, source in self.replacements().items():
            check(libc.mount(bytes(source), bytes(target), None, ctypes.c_ulong(MS_BIND), None), f"mount over {target}")


@dataclasses.dataclass
class Debian(System):
    suite: str
    # The version of its C++ headers, which are needed once a host is newer.
    gcc: str = ""

    @property
    def sysroot(self):
        return self.folder

    def library_folders(self):
        return [self.folder / path for path in (f"lib/{TRIPLET}", f"usr/lib/{TRIPLET}", f"usr/lib/gcc/{TRIPLET}/{self.gcc}")]

    def cxx_folders(self):
        return [self.folder / "usr/include" / part / "c++" / self.gcc for part in ("", TRIPLET)]

    def download(self, work):
        apt = private_apt(work, self.suite)
        packages = ["libc6", "libgcc-s1", "libstdc++6"]
        if self.gcc:
            packages += ["libc6-dev", f"libgcc-{self.gcc}-dev", f"libstdc++-{self.gcc}-dev", "libjemalloc2", "libjemalloc-dev"]
        call(*apt, "download", *packages, cwd=work)
        for package in work.glob("*.deb"):
            call("dpkg-deb", "--extract", package, self.folder)
        for link in [path for path in self.folder.rglob("*") if path.is_symlink() and path.readlink().is_absolute()]:
            target = self.folder / link.readlink().relative_to("/")
            link.unlink()
            link.symlink_to(os.path.relpath(target, link.parent))
        return call("dpkg-deb", "--field", next(work.glob("libc6_*.deb")), "Version")


@dataclasses.dataclass
class Conda(System):
    """conda-forge repackages these distributions' glibc, and builds its own C++ library for it."""
    version: str

    @property
    def sysroot(self):
        return self.folder / "x86_64-conda-linux-gnu/sysroot"

    def library_folders(self):
        return [self.sysroot / "lib64", self.sysroot / "usr/lib64", self.folder / "lib", *self.folder.glob("lib/gcc/*/*")]

    def cxx_folders(self):
        return [path for pattern in ("c++", "c++/x86_64-*") for path in self.folder.glob(f"lib/gcc/*/*/include/{pattern}")]

    def download(self, work):
        # micromamba writes into the home folder, whatever its root is.
        settings = {name: str(path) for name in ("CONDARC", "MAMBARC") if (path := Path.home() / f".{name.lower()}").exists()}
        call("micromamba", "create", "--yes", "--prefix", self.folder, "--channel", "conda-forge",
             f"sysroot_linux-64={self.version}", "libgcc-devel_linux-64=12", "libstdcxx-devel_linux-64=12",
             "libjemalloc=5.3.0", env=settings | os.environ | {"HOME": str(work), "MAMBA_ROOT_PREFIX": str(work / "mamba")})
        return self.version


SYSTEMS = {system.name: system for system in (
    Conda("centos7", "2.17"),
    Conda("almalinux8", "2.28"),
    Debian("debian11", "bullseye", gcc="10"),
    Debian("debian12", "bookworm", gcc="12"),
    Debian("debian13", "trixie"),
    Debian("unstable", "sid"),
)}
# The system that this process was started on, and the same if programs must be built against it.
CURRENT = SYSTEMS.get(os.environ.get(VARIABLE))
OLDER = CURRENT if CURRENT and CURRENT.is_older else None
