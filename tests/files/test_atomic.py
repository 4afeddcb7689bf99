import errno
import os
import stat

import pytest

from bsde_rl.files.atomic import replacing, write_text


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_written_through(tmp_path, exists):
    if exists:
        (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to("real")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_the_mode_holds_throughout(tmp_path, mode):
    (path := tmp_path / "file").touch()
    path.chmod(mode)
    with replacing(path) as scratch:
        assert stat.S_IMODE(scratch.stat().st_mode) == mode
        scratch.write_text("new")
    assert (stat.S_IMODE(path.stat().st_mode), path.read_text()) == (mode, "new")


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(path, "new")
        assert reader.read() == "new"
    assert path.is_fifo()


@pytest.mark.parametrize("name", [".", "absent/file", "file/file"])
def test_errors_name_the_path_that_was_given(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(OSError) as caught:
        write_text(tmp_path / name, "new")
    assert caught.value.filename == str(tmp_path / name)


def test_a_full_disk_is_blamed_on_the_path(tmp_path):
    with pytest.raises(OSError) as caught, replacing(tmp_path / "file"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, str(tmp_path / "file"))
