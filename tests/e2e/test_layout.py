"""The layout of the source, as HACKING.md describes it: what may include what, and where a processor's details stand."""
import collections
import graphlib
import re
from pathlib import PurePath

import harness
from harness import TOP

# Within a part, a folder may include only those before it.
FOLDERS = {
    "share": ["arch", "util", "linux", "elf", "protocol", "include", "api", "doc"],
    "attach": ["arch", "base", "process", "options", "ptrace", "inject", "freeze", "record", "watch"],
    "preload": ["arch", "base", "unwind", "events", "hooks", "runtimes", "control"],
    "reader": ["arch", "trace", "symbols", "heap", "snapshot", "record", "analysis", "report", "live", "store", "serve"],
}
MOST_MODULES = 16
SOURCES = sorted(path.relative_to(TOP) for part in FOLDERS for path in (TOP / part).rglob("*.[ch]"))


def includes_of(source):
    """A name without a folder is in the arch folder of the same part, or of share/."""
    for name in re.findall(r'^#include "(.*)"', (TOP / source).read_text(), re.M):
        places = [name] if "/" in name else [f"{part}/arch/x86_64/{name}" for part in (source.parts[0], "share")]
        found = [PurePath(place) for place in places if (TOP / place).exists()]
        assert found, f"{source} includes {name}, which is not in its own part or in share/"
        yield found[0]


def rank(source):
    """A part's main programs stand above all its folders."""
    order = FOLDERS[source.parts[0]]
    return order.index(source.parts[1]) if len(source.parts) > 2 else len(order)


class Layout(harness.Test):
    def test_includes_run_one_way(self):
        def is_allowed(source, header):
            return rank(header) <= rank(source) if header.parts[0] == source.parts[0] else header.parts[0] == "share"

        self.assertEqual([f"{source} includes {header}" for source in SOURCES for header in includes_of(source)
                          if not is_allowed(source, header)], [])

    def test_modules_form_no_cycle(self):
        graph = collections.defaultdict(set)
        for source in SOURCES:
            module = str(source.with_suffix(""))
            graph[module] |= {str(header.with_suffix("")) for header in includes_of(source)} - {module}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            self.fail(" is included by ".join(error.args[1]))

    def test_folders_stay_small(self):
        sizes = collections.Counter(str(module.parent) for module in {source.with_suffix("") for source in SOURCES})
        self.assertEqual({folder: size for folder, size in sizes.items() if size > MOST_MODULES}, {})

    def test_the_processor_shows_only_in_arch_folders(self):
        particular = re.compile(
            r"\b(?:SYS_|SYSCALL\(|CALL\()(?:open|poll|select|epoll_wait|pause|creat|v?fork|pipe|dup2|arch_prctl)\b"
            r"|\b(?:MAP_32BIT|REG_R[A-Z0-9]+|PERF_REG_X86\w+|user_regs_struct|__builtin_ia32\w+)\b"
            r"|%(?:fs|r[a-d]x|r[sd]i|r[sb]p|rip)\b")
        # The public header must stand alone.
        general = [source for source in SOURCES if not {"arch", "include"} & set(source.parts)]
        found = [f"{source}: {word}" for source in general for word in particular.findall((TOP / source).read_text())]
        self.assertEqual(found, [])

    def test_the_tour_names_files_that_exist(self):
        paths = [f"/{path.relative_to(TOP)}" for part in (*FOLDERS, "tests", "man") for path in (TOP / part).rglob("*")]
        names = re.findall(r"`([\w/-]+\.(?:[ch157]|py|am))`", (TOP / "HACKING.md").read_text())
        self.assertTrue(names)
        self.assertEqual([name for name in names if not any(path.endswith(f"/{name}") for path in paths)], [])
