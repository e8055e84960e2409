"""Rules about the source tree and the built libraries."""

import re

import pytest
from conftest import BUILD, PRELOAD, ROOT, TRUEGEMM, execute

# A folder may include itself and any folder of a lower layer.
LAYERS = [
    ["core"],
    ["platform"],
    ["backends"],
    ["check", "record"],
    ["measure"],
    ["select"],
    ["runtime"],
    ["intercept", "bench"],
    ["diagnose"],
    ["cli"],
]
DIAGNOSE_LAYERS = [
    ["judge", "explain"],
    ["files"],
    ["trial", "report"],
    ["verdict"],
    ["output"],
]
LIBC = r"libc|libm|libdl|libpthread|ld-linux.*"


@pytest.mark.parametrize(
    ("parent", "layers"), [("", LAYERS), ("diagnose/", DIAGNOSE_LAYERS)], ids=["src", "diagnose"]
)
def test_includes_point_one_way(parent, layers):
    root = ROOT / "src" / parent
    layer_of = {folder: height for height, folders in enumerate(layers) for folder in folders}
    assert {path.name for path in root.iterdir()} - {"CMakeLists.txt"} == set(layer_of)
    edges = {
        (path.relative_to(root).parts[0], included, path.name)
        for path in root.glob("*/**/*.*")
        for included in re.findall(rf'#include "{parent}(\w+)/', path.read_text())
    }
    assert len(edges) > 10 * len(layers)
    assert [
        edge for edge in edges if edge[0] != edge[1] and layer_of[edge[1]] >= layer_of[edge[0]]
    ] == []


@pytest.mark.parametrize("library", sorted(BUILD.glob("lib/*.so")), ids=lambda path: path.name)
def test_a_library_needs_only_libc(library):
    dynamic = execute("readelf", "--dynamic", library).stdout
    assert "SYMTAB" in dynamic
    needed = re.findall(r"NEEDED.*\[(.+?)\.so", dynamic)
    assert [name for name in needed if not re.fullmatch(LIBC, name)] == []


def exports(library):
    listing = execute("nm", "--dynamic", "--defined-only", library).stdout
    return {line.split()[-1] for line in listing.splitlines()}


def test_the_runtime_exports_its_api_alone():
    header = (ROOT / "include/truegemm/truegemm.h").read_text()
    declared = set(re.findall(r"^(?!static|typedef)\w[\w *]* (truegemm_\w+)\(", header, re.M))
    assert exports(BUILD / "lib/libtruegemm.so") == declared | {
        "truegemm_intercept_v1",
        "truegemm_drain_for_preload_v1",
    }


def test_the_preload_library_exports_products_alone():
    names = exports(PRELOAD)
    assert {"sgemm_", "scipy_cblas_dgemm64_", "cublasGemmEx", "cublasLtMatmul"} <= names
    assert [name for name in names if not re.search("gem[mv]|syrk|herk|matmul", name, re.I)] == [
        "dlsym"
    ]


def test_the_settings_page_matches_the_table():
    table = execute(TRUEGEMM, "info", "--settings-reference").stdout
    assert "TRUEGEMM_FAST" in table
    assert table in (ROOT / "docs/settings.md").read_text()
