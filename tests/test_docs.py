import re
import subprocess
from contextlib import chdir

import pandas as pd
import pytest
import typer

from sgg.cli import app
from sgg.settings.overrides import flatten, read_yaml
from sgg.settings.sections import Settings
from tests.commands import ROOT, sgg
from tests.manual import blocks, commands
from tests.pages import compiled, needs_latex

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_every_command_and_option_that_a_page_names_exists(page):
    known = typer.main.get_command(app).commands
    text = page.read_text().replace("\\\n", "")
    for name, rest in re.findall(
        r"(?:^|`)sgg ([a-z][\w-]*)([^`\n#|]*)", "\n".join(re.findall(r"(?s)```.*?```|`[^`]*`", text)), re.M
    ):
        options = {option for given in known[name].params for option in (*given.opts, *given.secondary_opts)}
        assert set(re.findall(r" (--[a-z-]+)", rest)) <= {*options, "--help"}, name


@each_page
def test_every_setting_that_a_page_names_exists(page):
    known = flatten(read_yaml(ROOT / "params.yaml"))
    text = page.read_text()
    keys = re.findall(r"(?:-S|--grid) [\"']?([a-z]+\.[\w.-]+)=", text)
    keys += re.findall(rf"`((?:{'|'.join(Settings.model_fields)})\.[\w.-]+)[`=:]", text)
    for key in keys:
        free = re.match(
            r"train\.([A-Z]|loss_weights\.)|detector\.options\.|.*\.(py|json|md|yaml)$|dask\.distributed", key
        )
        assert free or any(f"{name}.".startswith(f"{key}.") for name in known), key


@each_page
def test_every_link_to_a_file_leads_to_one(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_commands_on_runs_work(small):
    for block in blocks("workspace.md", "sh")[1:]:
        for line in commands(block):
            sgg(small.folder, line)
    assert (small.folder / "runs/motifs/metrics/val-tde.json").exists()


@pytest.mark.parametrize("page", ["workspace.md", "predict.md", "vg150.md", "tutorial.md"])
def test_the_workspaces_can_be_made(tmp_path, page):
    [line] = [line for block in blocks(page, "sh") for line in commands(block) if line.startswith("init")]
    sgg(tmp_path, line)
    assert (tmp_path / line.split()[1] / "dvc.yaml").exists()


def test_the_commands_and_the_python_of_an_analysis_work(small, capsys):
    sgg(small.folder, "train"), sgg(small.folder, "train --name motifs -S train.head=motifs")
    assert all("wrong predicate" in sgg(small.folder, line).out for line in commands(*blocks("analysis.md", "sh")))
    with chdir(small.folder):
        exec(*blocks("analysis.md", "python"), {})
    assert "taken_for" in capsys.readouterr().out


@needs_latex
def test_the_tutorial_ends_in_a_paper(small):
    (small.folder / "table.yaml").write_text(*blocks("tutorial.md", "yaml"))
    for line in ["train", *(line for block in blocks("tutorial.md", "sh")[1:] for line in commands(block))]:
        sgg(small.folder, line)
    (small.folder / "reports" / "paper.tex").write_text(*blocks("tutorial.md", "latex"))
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=small.folder / "reports", check=True)
    assert "test split" in compiled(small.folder / "reports", "table/results")


def test_the_python_that_trains_and_scores_works(small, capsys):
    with chdir(small.folder):
        exec(blocks("python.md", "python")[0], {})
    assert re.search(r"freq \d.*motifs \d.*support", capsys.readouterr().out, re.S)


def test_the_commands_and_the_file_of_a_study_work(small):
    block, comparison = blocks("studies.md", "sh")
    assert "not other seeds" in [sgg(small.folder, line) for line in commands(comparison)][-1].out
    estimate, _, scored = (sgg(small.folder, line.partition("#")[0]).out for line in commands(block))
    assert estimate.count("to train") == 6 and "test split" in scored
    (small.folder / "eem.yaml").write_text(*blocks("studies.md", "yaml"))
    sgg(small.folder, "ablate eem.yaml")
    table = pd.read_csv(small.folder / "reports/eem/results.csv")
    assert table["seeds"].tolist() == [3, 3, 3] and table["baseline"].iloc[-1].endswith("+EEM")
