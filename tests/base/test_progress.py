from sgs.base.progress import track_progress


def test_a_log_gets_a_plain_line_unless_there_is_nothing_to_do(capsys):
    assert list(track_progress("Reading", [])) == []
    assert capsys.readouterr() == ("", "")
    assert list(track_progress("Reading", "abc", unit="photos")) == ["a", "b", "c"]
    output, log = capsys.readouterr()
    assert not output
    assert log.startswith("Reading 3/3 ")
    assert "photos/s" in log
