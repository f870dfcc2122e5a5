from rich.table import Table

from sgg.console import Terminal, progress, say, show

LABEL = "杯子\x1b]0;title\x07\x9b2J\r\u202e\udce9"
SHOWN = r"杯子\x1b]0;title\x07\x9b2J\r\u202e\udce9"


def test_escapes_in_messages_results_tables_and_bars_are_spelled_out(capsys):
    say(LABEL)
    show(LABEL)
    table = Table(LABEL)
    table.add_row(LABEL)
    Terminal().print(table)
    with progress("\x1b[2J", 1):
        pass
    out, err = capsys.readouterr()
    assert (out.count(SHOWN), err.count(SHOWN), err.count(r"\x1b[2J")) == (3, 1, 1)
