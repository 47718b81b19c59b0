import enum
import errno
import gc
import os
import subprocess
import sys
from collections import namedtuple

import numba
import numpy as np
import pytest
from numba.core.environment import Environment
from numba.extending import register_jitable

from steadyhand.configs.errors import InputError
from steadyhand.configs.plugins import load_class
from steadyhand.models import kernel_cache
from steadyhand.models.kernel import check_data_pointer_offset, kernel

HEADER = "from steadyhand.models.kernel import kernel\n"
LAW = "@kernel\ndef law(x):\n    return {} * x\n"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "CACHE_DIRECTORY", tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def logged_warnings(monkeypatch):
    messages = []
    monkeypatch.setattr(kernel_cache, "_warn_once", messages.append)
    return messages


@pytest.fixture
def load_law(tmp_path, monkeypatch):
    """Write the files, and import the plug-in and the package `bench` anew, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "bench").mkdir()

    def unload_package():
        for name in ("bench", "bench.inner"):
            sys.modules.pop(name, None)

    def load(source, gain):
        (tmp_path / "gain.txt").write_text(str(gain))
        (tmp_path / "bench/__init__.py").write_text(f"from .inner import get_gain\nGAIN = {gain}\n")
        (tmp_path / "bench/inner.py").write_text(HEADER + f"@kernel\ndef get_gain():\n    return {gain}\n")
        (tmp_path / "plugin.py").write_text(HEADER + source + "class Plugin:\n    law = law\n")
        unload_package()
        return load_class(tmp_path / "plugin.py", "Plugin").law

    yield load
    unload_package()


def make_scaler(gain):
    @kernel
    def scale(x):
        return gain * x

    return scale


def count_hits(dispatcher):
    return sum(dispatcher.stats.cache_hits.values())


@pytest.mark.parametrize(
    "source",
    [
        "from bench.inner import get_gain\n" + LAW.format("get_gain()"),
        "import bench.inner\n" + LAW.format("bench.inner.get_gain()"),
        "from bench import get_gain\n" + LAW.format("get_gain()"),
        "from bench import GAIN\n" + LAW.format("GAIN"),
        "import importlib\nmodule = importlib.import_module('bench')\n" + LAW.format("module.GAIN"),
        "def make():\n    from bench import inner\n    return kernel(lambda x: inner.get_gain() * x)\nlaw = make()\n",
        "import numpy as np\nGAINS = np.loadtxt(__file__[:-9] + 'gain.txt', ndmin=1)\n" + LAW.format("GAINS[0]"),
    ],
    ids=["absolute", "dotted", "re-exported", "package", "dynamic", "inside a function", "data file"],
)
def test_editing_dependency_recompiles_plugin_kernel(load_law, source):
    for gain in (2.0, 3.0):
        assert load_law(source, gain)(1.0) == gain


def test_unchanged_plugin_kernel_is_loaded_from_cache(load_law):
    for expected_hit_count in (0, 1):
        law = load_law("from bench import GAIN\n" + LAW.format("GAIN"), 2.0)
        assert (law(1.0), count_hits(law)) == (2.0, expected_hit_count)


def test_key_covers_enum_values_and_field_order_of_arguments():
    for value, fields in ((2, "first second"), (3, "first second"), (3, "second first")):
        modes = enum.IntEnum("Mode", {"FAST": value})
        pair = namedtuple("Pair", fields)(1.0, 10.0)
        assert kernel(lambda pair: modes.FAST.value * pair.first)(pair) == value * pair.first  # noqa: B023


@pytest.mark.parametrize("library", [numba, np])
def test_key_covers_library_version(library, monkeypatch):
    make_scaler(2.0)(1.0)
    monkeypatch.setattr(library, "__version__", "0.0.1")
    scale = make_scaler(2.0)
    assert (scale(1.0), count_hits(scale)) == (2.0, 0)


def test_callee_compiled_before_its_global_changed_is_not_cached_under_new_value(logged_warnings):
    def make_kernels():
        callee = kernel(lambda: gain)
        return callee, kernel(lambda: callee())

    gain = 2.0
    callee, caller = make_kernels()
    callee()
    gain = 3.0
    assert caller() == 2.0
    assert make_kernels()[1]() == 3.0


def test_kernel_with_opaque_dependency_is_not_cached(cache_directory, logged_warnings):
    get_gain = register_jitable(lambda: 2.0)
    assert kernel(lambda: get_gain())() == 2.0
    assert not cache_directory.exists()
    assert "compiled on every start" in logged_warnings[0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-100],
        os.urandom(4096).__add__,
        lambda data: data.replace(b"scale", b"scalf"),
    ],
    ids=["empty", "truncated", "garbage", "one byte"],
)
def test_damaged_entry_is_recompiled_and_repaired(cache_directory, damage, logged_warnings):
    make_scaler(2.0)(1.0)
    for entry in cache_directory.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    for expected_hit_count in (0, 1):
        scale = make_scaler(2.0)
        assert (scale(1.0), count_hits(scale)) == (2.0, expected_hit_count)
    assert len(set(logged_warnings)) == 1


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_unwritable_cache_is_read_and_new_kernels_compile(cache_directory, monkeypatch, code, logged_warnings):
    def fail_write(descriptor):
        raise OSError(code, os.strerror(code))

    make_scaler(2.0)(1.0)
    monkeypatch.setattr(os, "fsync", fail_write)
    cached = make_scaler(2.0)
    assert (cached(1.0), count_hits(cached), make_scaler(3.0)(1.0)) == (2.0, 1, 3.0)
    assert len(list(cache_directory.iterdir())) == 2  # the first kernel's IR and entry point
    assert os.strerror(code) in logged_warnings[0]


def test_file_at_cache_directory_path_is_unchanged(cache_directory, logged_warnings):
    cache_directory.write_text("data")
    assert make_scaler(2.0)(1.0) == 2.0
    assert cache_directory.read_text() == "data"


def test_entries_from_concurrent_processes_keep_their_own_record_layouts(tmp_path, cache_directory):
    (tmp_path / "sums.py").write_text(
        HEADER + "import sys, numpy as np\n"
        "@kernel(_dbg_optnone=True)\ndef inner(record):\n    return float(len(record['values']))\n"  # not inlined
        "@kernel\ndef outer(record):\n    return inner(record)\n"
        "print([outer(np.ones(1, [('values', 'f8', int(size))])[0]) for size in sys.argv[1:]])\n"
        "print(sum(outer.stats.cache_hits.values()))\n"
    )
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache_directory)}
    command = [sys.executable, tmp_path / "sums.py"]
    writers = [subprocess.Popen([*command, size], env=environment, stdout=subprocess.DEVNULL) for size in "34"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert subprocess.check_output([*command, "3", "4"], env=environment, text=True) == "[3.0, 4.0]\n2\n"


def test_callee_can_print_and_raise(capsys):
    def make_caller():
        @kernel
        def callee(values):
            print(values)
            raise ValueError("too many values")

        return kernel(lambda values: callee(values))

    for _ in ("compiled", "cached"):
        with pytest.raises(ValueError, match="too many values"):
            make_caller()(np.ones(1))
        assert capsys.readouterr().out == "[1.]\n"


def test_cached_callee_is_linked_into_new_entry_point_and_plain_numba_function():
    make_scaler(2.0)(1.0)
    scale = make_scaler(2.0)
    assert kernel(lambda x: scale(x) + 1)(1.0) == numba.njit(lambda x: scale(x) + 1)(1.0) == 3.0
    assert count_hits(scale._ir_dispatcher) == 1


def test_callee_stays_callable_after_an_equal_kernel_is_collected():
    earlier = make_scaler(2.0)
    earlier(1.0)
    scale = make_scaler(2.0)
    kernel(lambda x: scale(x))(1.0)
    del earlier
    gc.collect()
    assert kernel(lambda x: scale(x) + 1)(1.0) == 3.0


def test_entry_point_is_built_from_ir_that_was_cached_for_a_caller():
    callee = make_scaler(2.0)
    kernel(lambda x: callee(x))(1.0)
    scale = make_scaler(2.0)
    assert (scale(1.0), count_hits(scale), count_hits(scale._ir_dispatcher)) == (2.0, 0, 1)


def test_cached_entry_point_returns_record_after_its_ir_was_loaded_for_a_caller():
    def make_selector():
        return kernel(lambda records: records[0])

    records = np.ones(1, [("value", "f8")])
    make_selector()(records)
    Environment._memo.clear()  # as in a new process
    select_first = make_selector()
    assert kernel(lambda records: select_first(records)["value"])(records) == 1.0
    assert (select_first(records)["value"], count_hits(select_first)) == (1.0, 1)


def test_callee_does_not_inherit_fastmath_from_first_caller():
    is_nan = kernel(lambda x: x != x)
    kernel(fastmath=True)(lambda x: is_nan(x))(1.0)
    assert is_nan(np.nan)


def test_wrong_data_pointer_offset_is_refused():
    with pytest.raises(InputError, match="does not store a record's data pointer at byte 16"):
        check_data_pointer_offset(16)


@kernel
def _double_second_value(inner):
    inner["values"][1] *= 2


def test_kernel_modifies_record_in_place():
    records = np.ones(
        3,
        np.dtype([("flag", "u1"), ("inner", np.dtype([("count", "i4"), ("values", "f8", 2)], align=True))], align=True),
    )
    _double_second_value(records[1]["inner"])
    assert records["inner"]["values"].tolist() == [[1, 1], [1, 2], [1, 1]]
