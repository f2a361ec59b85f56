"""Boots Debian's Linux on Bochs's Ice Lake, which has AVX-512 and VNNI, to run a program there."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from bench.sources import CACHE
from emulation.wire import Reply

# Bochs 2.7 describes the first four features wrongly, and with the first three Linux then turns AVX off.
KERNEL_OPTIONS = "clearcpuid=pku,xsaves,xsavec,fsrm mitigations=off nokaslr nosmp cryptomgr.notests panic=-1"

MACHINE = """
cpu: model=corei7_icelake_u, ips=200000000, reset_on_triple_fault=0
megs: 1024
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console.txt
port_e9_hack: enabled=1
display_library: term
speaker: enabled=0
sound: driver=dummy
clock: sync=none
log: /dev/null
panic: action=fatal
"""


def output_of(command, folder=None, **options):
    return subprocess.run(command, cwd=folder, capture_output=True, check=True, **options).stdout


def kernel():
    """Unpacked into the cache, since installing it would change how this machine boots."""
    path = CACHE / "vmlinuz-cloud-amd64"
    if not path.exists():
        depends = output_of(["apt-cache", "depends", "linux-image-cloud-amd64"], text=True)
        with tempfile.TemporaryDirectory() as folder:
            output_of(["apt-get", "download", re.search(r"linux-image-\d\S+", depends)[0]], folder)
            output_of(["dpkg-deb", "--extract", *Path(folder).glob("*.deb"), folder])
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(*Path(folder).glob("boot/vmlinuz-*"), path)
    return path


def initial_files(root, program, requests):
    for name in ("proc", "requests"):
        (root / name).mkdir(parents=True)
    output_of(["gcc", "-O1", Path(__file__).with_name("bochs_init.c"), "-o", root / "init"])
    output_of(["strip", program, "-o", root / "runner"])
    for library in re.findall(r"/(\S+) \(0x", output_of(["ldd", program], text=True)):
        (root / library).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"/{library}", root / library)
    shutil.copytree("/usr/lib/locale/C.utf8", root / "usr/lib/locale/C.utf8")  # For changing the case of text.
    for number, request in enumerate(requests):
        (root / "requests" / str(number)).write_bytes(request)
    return output_of(["cpio", "--create", "--format=newc"], root, input=output_of(["find", "."], root))


def make_boot_disc(folder, initrd):
    disc = folder / "disc"
    disc.mkdir()
    shutil.copy(kernel(), disc / "vmlinuz")
    shutil.copy("/usr/lib/ISOLINUX/isolinux.bin", disc)
    shutil.copy("/usr/lib/syslinux/modules/bios/ldlinux.c32", disc)
    (disc / "initrd").write_bytes(initrd)
    (disc / "isolinux.cfg").write_text(f"default /vmlinuz initrd=/initrd console=ttyS0 quiet {KERNEL_OPTIONS}\n")
    boot = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]
    output_of(["xorriso", "-as", "mkisofs", "-o", "boot.iso", *boot, disc], folder)


def run_each(program, requests):
    """Runs the program once with each request as its input. Returns each run's status and output."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_boot_disc(folder, initial_files(folder / "root", program, requests))
        (folder / "machine").write_text(MACHINE)
        (folder / "debugger").write_text("continue\nquit\n")
        # It counts being switched off as a failure, so its status says nothing.
        output = subprocess.run(
            ["bochs-bin", "-q", "-f", "machine", "-rc", "debugger"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, "TERM": "vt100"},
            timeout=1800,
        )
        _, has_started, replies = output.stdout.partition(b"REPLIES:")
        assert has_started, output.stderr.decode() + (folder / "console.txt").read_text()
    reader = Reply(replies)
    return [(reader.integer(), reader.counted()) for _ in requests]
