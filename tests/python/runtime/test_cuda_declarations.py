"""Ferrule declares the CUDA driver's functions and constants itself. They must agree with NVIDIA's header."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[3] / "src"
HEADER = (SOURCE / "os" / "cuda_driver.h").read_text()
CALLS = re.findall(r'Call<[^>]*> (\w+)\{\s*find,\s*"(\w+)"\}', HEADER)
CONSTANTS = re.findall(r"inline constexpr \w+ (\w+) = \d+; +// (CU\w+)", HEADER)

PRELUDE = """
#include <cuda.h>
#include <string_view>
#include <type_traits>

#include "os/cuda_driver.h"

using namespace ferrule::cuda;

// Ferrule passes an enumeration as an int, and an address as whichever type of 64 bits is at hand.
template <typename T> struct Passed { using Type = T; };
template <typename T> struct Passed<T*> { using Type = typename Passed<T>::Type*; };
template <typename T> requires (std::is_enum_v<T> && sizeof(T) == sizeof(int)) struct Passed<T> { using Type = int; };
template <> struct Passed<unsigned long long> { using Type = uint64_t; };
template <> struct Passed<const CUlaunchConfig> { using Type = const LaunchConfig; };

template <typename... Ours, typename... Theirs>
constexpr bool agree(Call<Ours...> Driver::*, CUresult (*)(Theirs...)) {
  return std::is_same_v<void(typename Passed<Ours>::Type...), void(typename Passed<Theirs>::Type...)>;
}
#define TEXT(name) #name
#define SYMBOL(name) std::string_view(TEXT(name))

static_assert(sizeof(CUresult) == sizeof(Result));
static_assert(sizeof(CUlaunchAttribute) == sizeof(LaunchAttribute));
static_assert(offsetof(CUlaunchAttribute, value) == offsetof(LaunchAttribute, value));
static_assert(sizeof(CUlaunchConfig) == sizeof(LaunchConfig));
static_assert(offsetof(CUlaunchConfig, blockDimX) == offsetof(LaunchConfig, threads));
static_assert(offsetof(CUlaunchConfig, sharedMemBytes) == offsetof(LaunchConfig, shared_bytes));
static_assert(offsetof(CUlaunchConfig, hStream) == offsetof(LaunchConfig, stream));
static_assert(offsetof(CUlaunchConfig, attrs) == offsetof(LaunchConfig, attributes));
static_assert(offsetof(CUlaunchConfig, numAttrs) == offsetof(LaunchConfig, attribute_count));
"""


def cuda_headers():
    """They lie beside the toolkit's programs, whether NVIDIA's installer or pip put those there."""
    ptxas = shutil.which("ptxas") or "/usr/local/cuda/bin/ptxas"
    folder = Path(ptxas).resolve().parents[1] / "include"
    if not (folder / "cuda.h").exists():
        pytest.skip("cuda.h is not installed")
    return folder


def test_every_declaration_is_checked():
    assert len(CALLS) == HEADER.count('"cu') > 30
    assert len(CONSTANTS) == HEADER.count("inline constexpr")


def test_the_declarations_agree_with_cuda_h():
    lines = [PRELUDE]
    for member, symbol in CALLS:
        # A program that calls the plain name gets the version of it that the header's macros choose.
        plain = re.sub(r"_v\d$", "", symbol)
        lines.append(f'static_assert(SYMBOL({plain}) == "{symbol}");')
        lines.append(f"static_assert(agree(&Driver::{member}, {symbol}));")
    lines += [f"static_assert({ours} == {theirs});" for ours, theirs in CONSTANTS]
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{SOURCE}", f"-I{cuda_headers()}", "-xc++", "-"]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert re.search(r"#define CU_STREAM_LEGACY +\(\(CUstream\)0x1\)", (cuda_headers() / "cuda.h").read_text())
