import numpy as np

from sgg.files import fingerprints, mapped
from sgg.files.fingerprints import digest


def test_releasing_pages_changes_no_value_and_no_digest(tmp_path, monkeypatch):
    values = np.arange(10_000)
    np.save(path := tmp_path / "values.npy", values)
    expected, private = digest(values), np.load(path, mmap_mode="c")
    private += 1
    monkeypatch.setattr(mapped, "_LARGE", 0)
    monkeypatch.setattr(fingerprints, "_BYTES_AT_ONCE", 999)
    assert digest(mapped.map_array(path)) == digest(values) == expected
    mapped.release(private)
    np.testing.assert_array_equal(private, values + 1)
