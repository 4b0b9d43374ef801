import os
import stat

import pytest

import skjet
from skjet._utils.atomic import replacing


def write(path, text):
    with replacing(path) as temporary:
        temporary.write_text(text)


@pytest.mark.parametrize("exists", [True, False])
def test_saving_through_links_writes_their_target(exists, X, y, tmp_path):
    target, link, latest = tmp_path / "store" / "v1", tmp_path / "link", tmp_path / "latest"
    target.parent.mkdir()
    if exists:
        target.write_text("old")
    link.symlink_to("store/v1")
    latest.symlink_to(link)
    skjet.save(skjet.EFNClassifier(max_epochs=2).fit(X, y), latest)
    assert [link.is_symlink(), latest.is_symlink()] == [True, True]
    assert skjet.load(target).max_epochs == 2
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions(mode, tmp_path):
    write(path := tmp_path / "file", "old")
    path.chmod(mode)
    write(path, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_a_new_file_has_the_permissions_of_any_other(tmp_path):
    write(tmp_path / "ours", "")
    (tmp_path / "plain").write_text("")
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_pipes_folders_and_loops_of_links_are_left_alone(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    (tmp_path / "loop").symlink_to("loop")
    for name in ("pipe", "folder", "loop"):
        with pytest.raises(OSError, match=f"Could not write.*{name}"):
            write(tmp_path / name, "new")
    assert not any(path.is_file() for path in tmp_path.iterdir())
