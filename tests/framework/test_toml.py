import pytest

from polyhedge import InputError
from polyhedge.files.toml import read_toml


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_on_windows(tmp_path, encoding):
    path = tmp_path / "study.toml"
    path.write_bytes("runs = 2\r\n[[problem]]\r\nname = 'Søften'\r\n".encode(encoding))
    assert read_toml(path) == {"runs": 2, "problem": [{"name": "Søften"}]}


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        (r'file = "C:\Users\me\a.csv"', "backslash"),
        (r'file = "data\times.csv"', "backslash"),
        ("gap = 0,5", "decimal point"),
        ("set = { gap = 0,5 }", "decimal point"),
        ("directed = True", "lower case"),
        ("kind = hedge", "needs quotes"),
        ("kind = “hedge”", "straight quotes"),
        ("runs = 3", "only once"),
    ],
)
def test_a_syntax_error_names_line_and_cause(tmp_path, line, hint):
    path = tmp_path / "study.toml"
    path.write_text(f"runs = 2\n\n{line}\nseed = 0\n", encoding="utf-8")
    with pytest.raises(InputError, match=rf"study.toml, line 3: .*{hint}"):
        read_toml(path)


def test_escapes_that_are_meant_stay(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text(r"""name = "a\tb" """ + "\n" + r"file = 'data\times.csv' # not \"data\times\"")
    assert read_toml(path) == {"name": "a\tb", "file": r"data\times.csv"}
