"""Each way to install Ferrule, used from a new environment outside the checkout. ccache makes the builds short."""

import os
import platform
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ferrule

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits" / "digits.onnx"
C_PROGRAM = ROOT / "examples" / "deploy" / "run_model.c"
IMAGE = np.random.default_rng(0).random((2, 1, 16, 16), np.float32)
GLIBC_FLOOR = re.search(r"glibc (2\.\d+) or later", (ROOT / "docs" / "installing.md").read_text())[1]
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|z|stdc\+\+|gcc_s))\.so\.\d")

PYTHON_PROGRAM = """
import sys, numpy, ferrule
assert ferrule.__file__.startswith(sys.prefix)
model = ferrule.load(sys.argv[1])
assert model.report()["compiles"] == 1
model.run({"image": numpy.load("image.npy")})["probabilities"].tofile("output0.raw")
print(open("/proc/self/maps").read())
"""

CPP_PROGRAM = """
#include <ferrule/compiler.h>
int main(int, char** arguments) { ferrule::api::compile_to_file(arguments[1], arguments[2]); }
"""

# It makes an environment and a session through slots 3 and 7 of ONNX Runtime's table.
ONNX_RUNTIME_PROGRAM = """
#include <dlfcn.h>
typedef void* (*Call)();
int main(int count, char** arguments) {
  const Call* base = ((Call)dlsym(dlopen("libonnxruntime.so.1", RTLD_NOW), "OrtGetApiBase"))();
  const Call* api = base[0](26);
  void *environment, *session;
  return api[3](2, "", &environment) || api[7](environment, arguments[1], (void*)0, &session);
}
"""

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(user {language})
find_package(ferrule 0.1 REQUIRED)
add_executable(program {source})
target_link_libraries(program ferrule::{target})
"""


def call(*command, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def needed_by(binary):
    return re.findall(r"NEEDED +(\S+)", call("objdump", "-p", binary))


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("image.npy", IMAGE)
    IMAGE.tofile("image.raw")


def assert_right_output():
    expected = ferrule.load(DIGITS, cache=False).run({"image": IMAGE})["probabilities"]
    assert_allclose(np.fromfile("output0.raw", np.float32).reshape(2, 10), expected, atol=1e-6)
    Path("output0.raw").unlink()


def check_command(command):
    call(command, "compile", DIGITS, "-o", "digits.frl")
    call(command, "run", "digits.frl", "-i", "image=image.npy", "-o", "out.npz")
    np.load("out.npz")["probabilities"].tofile("output0.raw")
    assert_right_output()
    Path("session.c").write_text(ONNX_RUNTIME_PROGRAM)
    call("cc", "session.c", "-o", "session")
    call(command, "exec", "--cache", "false", "--", "./session", DIGITS)


def check_c_program(program, **variables):
    call(program, "digits.frl", "2x1x16x16", "image.raw", **variables)
    assert_right_output()


def check_pip_install(requirement):
    """Returns the names of the libraries that a compile had loaded."""
    call(sys.executable, "-m", "venv", "env")
    call("env/bin/pip", "install", requirement)
    maps = call("env/bin/python", "-c", PYTHON_PROGRAM, DIGITS)
    assert_right_output()
    check_command("env/bin/ferrule")
    session = "import sys, onnxruntime; print(onnxruntime.InferenceSession(sys.argv[1]).ferrule_model)"
    assert "<ferrule.Model" in call("env/bin/ferrule", "exec", "--", "env/bin/python", "-c", session, DIGITS)
    (library,) = Path("env").glob("lib/*/site-packages/ferrule/onnxruntime/capi/libonnxruntime.so.1")
    call("./session", DIGITS, LD_LIBRARY_PATH=str(library.parent))
    assert str(ROOT / "build") not in maps
    return set(re.findall(r"[^/]+\.so\S*$", maps, re.MULTILINE))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, ROOT / "scripts" / "build_wheel.py", folder)
    (path,) = folder.iterdir()
    return path


def test_the_wheel_runs_a_model_and_loads_no_llvm(wheel):
    libraries = check_pip_install(wheel)
    assert "libferrule_codegen.so" in libraries
    assert not [name for name in libraries if re.search("llvm|lld|libfmt|zip|dnnl", name, re.IGNORECASE)]

    headers = call("env/bin/python", "-c", "import ferrule; print(ferrule.get_include(), end='')")
    call("cc", "-shared", "-fPIC", "-I", headers, ROOT / "examples" / "plugins" / "running_max.c", "-o", "plugin.so")
    assert "RunningMax" in call("env/bin/ferrule", "list", "ops", "--plugins", "./plugin.so")


def test_the_wheel_needs_only_what_its_tag_promises(wheel):
    assert f"manylinux_{GLIBC_FLOOR.replace('.', '_')}_{platform.machine()}" in wheel.name
    zipfile.ZipFile(wheel).extractall("unpacked")
    package = Path("unpacked/ferrule")
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
    binaries = [package / "ferrule", *package.glob("*.so")]
    assert len(binaries) == 5
    for binary in binaries:
        assert all(SYSTEM_LIBRARY.fullmatch(name) for name in needed_by(binary)), binary
    assert not Path("unpacked/ferrule.libs").exists()
    # The build looks for a toolkit, and not in the virtual environment.
    if Path("/usr/local/cuda/include/cudnn_graph.h").exists():
        assert "$ORIGIN/../../nvidia/cudnn/lib" in call("objdump", "-p", package / "backends" / "cudnn.so")


def test_pip_installs_from_a_git_url():
    check_pip_install(f"git+file://{ROOT}")


@pytest.fixture(scope="module")
def built():
    call("cmake", "--build", ROOT / "build", "--target", "installables")


@pytest.fixture
def prefix(built, tmp_path):
    """Moved after it was installed."""
    call("cmake", "--install", ROOT / "build", "--prefix", "first")
    return Path("first").rename(tmp_path / "moved")


def build_with_cmake(prefix, target, language, source):
    Path(target).mkdir()
    Path(target, "CMakeLists.txt").write_text(CMAKE_PROJECT.format(language=language, source=source, target=target))
    call("cmake", "-S", target, "-B", target, f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_STANDARD=17")
    call("cmake", "--build", target)
    return f"{target}/program"


def test_find_package(prefix, tmp_path):
    Path("compile.cpp").write_text(CPP_PROGRAM)
    call(build_with_cmake(prefix, "compiler", "CXX", tmp_path / "compile.cpp"), DIGITS, "digits.frl")
    for target, is_shared in (("runtime", True), ("runtime_static", False)):
        program = build_with_cmake(prefix, target, "C", C_PROGRAM)
        assert ("libferrule_runtime.so.1" in needed_by(program)) == is_shared
        check_c_program(program)


def check_pkg_config(prefix):
    (libraries,) = prefix.glob("lib*")
    flags = {
        name: call("pkg-config", "--cflags", "--libs", name, PKG_CONFIG_PATH=f"{libraries}/pkgconfig").split()
        for name in ("ferrule", "ferrule-runtime")
    }
    Path("compile.cpp").write_text(CPP_PROGRAM)
    call("c++", "-std=c++17", "compile.cpp", *flags["ferrule"], "-o", "compile")
    call("./compile", DIGITS, "digits.frl", LD_LIBRARY_PATH=str(libraries))
    call("cc", C_PROGRAM, *flags["ferrule-runtime"], "-o", "program")
    check_c_program("./program", LD_LIBRARY_PATH=str(libraries))


def test_the_installed_command_and_pkg_config(prefix):
    check_command(prefix / "bin" / "ferrule")
    call("./session", DIGITS, LD_LIBRARY_PATH=str(*prefix.glob("lib*/ferrule")))
    check_pkg_config(prefix)


def test_the_debian_package(built, tmp_path):
    call("cpack", "--config", ROOT / "build" / "CPackConfig.cmake", "-B", "dist")
    (package,) = Path("dist").glob("ferrule_*.deb")
    assert not list(Path("dist").glob("*cudnn*"))
    depends = call("dpkg-deb", "--field", package, "Depends")
    assert {entry.split()[0] for entry in depends.split(",")} == {"libc6", "libgcc-s1", "libstdc++6", "zlib1g"}
    call("apt-get", "--simulate", "install", package.absolute())
    call("dpkg-deb", "--extract", package, "root")
    check_command("root/usr/bin/ferrule")
    check_pkg_config(tmp_path / "root" / "usr")
