import io

from rich.console import Console

from anchorprobe_core.runtime import terminal


def test_the_bars_of_several_jobs_share_one_display_that_ends_with_the_last(monkeypatch):
    screen = Console(file=io.StringIO(), force_terminal=True, markup=False, width=80, _environ={"TERM": "xterm"})
    monkeypatch.setattr(terminal, "console", screen)
    first, second = terminal.Relayed(), terminal.Relayed()
    first.show(("open", "pretrain [a]", 10, 2)), second.show(("open", "extract b", 7, 0))
    first.show(("advance", 3)), second.show(("say", "a line"))
    last_frame = screen.file.getvalue().rpartition("a line")[2]
    assert "pretrain [a]" in last_frame
    assert "extract b" in last_frame
    assert [task.completed for task in terminal._bars.tasks] == [5, 0]
    first.close()
    assert [task.description for task in terminal._bars.tasks] == ["extract b"]
    second.show(("close",))
    assert terminal._bars is None
    assert "\x1b[?25h" in screen.file.getvalue()  # The cursor is back.
