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
    ["api", "intercept", "bench"],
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


def sources_matching(pattern, *folders):
    paths = [path for folder in folders for path in (ROOT / "src" / folder).rglob("*.*")]
    assert len(paths) > 20
    return {
        str(path.relative_to(ROOT / "src"))
        for path in paths
        if re.search(pattern, re.sub("//.*", "", path.read_text()))
    }


def test_selection_and_the_runtime_name_no_backend():
    table = (ROOT / "src/backends/backend.cpp").read_text()
    names = "|".join(re.findall(r'\.name = "(\w+)"', table))
    assert "hopper" in names
    pattern = rf'"({names})"|backends/({names})/|\b({names})::|hopper'
    assert sources_matching(pattern, "select", "runtime") == set()


def test_the_cuda_driver_stays_behind_the_device_interface():
    users = sources_matching(r"\bcuda::(?!ptx)|platform/cuda/driver", "")
    # Only the Hopper kernels have a use for the driver's tensor maps.
    allowed = ("platform/cuda/", "backends/hopper/tensor_maps")
    assert {path for path in users if not path.startswith(allowed)} == set()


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
        "truegemm_operators_v1",
        "truegemm_operator_scanner_v1",
        "truegemm_operator_scan_v1",
        "truegemm_operator_poll_v1",
        "truegemm_own_products_v1",
    }


def test_the_preload_library_exports_the_checked_routines_alone():
    names = exports(PRELOAD)
    assert {"sgemm_", "scipy_cblas_dgemm64_", "cublasGemmEx", "cublasLtMatmul"} <= names
    blas = "gem[mv]|(sy|he)(rk|r2k|m[mv])|tr[ms][mv]|dot|matmul"
    lapack = "(ge|po)sv|(ge|po|tr)tr[fsi]|geq(rf|p3)|(or|un)[gm]qr|gels|(sy|he|ge)ev|gesdd"
    routines = f"{blas}|{lapack}"
    hooks = {"dlsym", "__gmon_start__", "__asan_default_options"}
    assert {name for name in names if not re.search(routines, name, re.I)} == hooks


def test_the_settings_page_matches_the_table():
    table = execute(TRUEGEMM, "info", "--settings-reference").stdout
    assert "TRUEGEMM_FAST" in table
    assert table in (ROOT / "docs/settings.md").read_text()
