"""What the user has saved in a run's or an evaluation's folder is never lost."""

import re
import shutil

import pytest

from common.config import Launch
from common.evaluation import Report
from common.logs.progress_csv import read_rows
from common.storage.outputs import output_folder
from tests.common.toys import toy_config, train_toy

pytestmark = pytest.mark.usefixtures("no_curves")


def german(text):
    return text.replace(",", ";").replace(".", ",")


SAVED_AS = {
    "bom and semicolons": lambda text: german(text).encode("utf-8-sig"),
    "utf-16 with tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "cp1252 with notes": lambda text: german(text).replace("\r\n", ";größer\r\n").encode("cp1252"),
    "quoted": lambda text: re.sub(r"[^,\r\n]+", r'"\g<0>"', text).encode(),
    "exponents": lambda text: text.replace("\n16,", "\n1.6E+01,").encode(),
    "no last newline": lambda text: text.replace("\r\n", "\n").rstrip().encode(),
    "a row of sums": lambda text: (text + ",12.5,2\r\n").encode(),
    "a row deleted": lambda text: re.sub(r"\n32,.*", "", text).encode(),
}


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("common.logs.run_log.RunLog.plot", lambda log: None)
        train_toy(toy_config(folder, total_timesteps=64))
    return folder


def resume(folder):
    train_toy(toy_config(folder, total_timesteps=80), Launch(resume=True))
    rows = read_rows(folder / "progress.csv")
    assert [row["global_step"] for row in rows] == [16, 32, 48, 64, 80]
    return rows


@pytest.mark.parametrize("release", [1, 2])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_run_resumes_after_a_spreadsheet_has_saved_its_progress(finished_run, tmp_path, caplog, form, release):
    shutil.copytree(finished_run, tmp_path, dirs_exist_ok=True)
    if release == 1:
        (tmp_path / ".progress").unlink()
    before, theirs = (
        read_rows(tmp_path / "progress.csv"),
        SAVED_AS[form]((tmp_path / "progress.csv").read_bytes().decode()),
    )
    (tmp_path / "progress.csv").write_bytes(theirs)
    assert resume(tmp_path)[:4] == [pytest.approx(row, rel=1e-7 if release == 1 else 0, abs=0) for row in before]
    assert (tmp_path / "progress.edited_1.csv").read_bytes() == theirs
    assert "progress.edited_1.csv" in caplog.text


@pytest.mark.parametrize("missing", [[], [".progress"], ["progress.csv"]])
def test_a_progress_file_that_nobody_edited_is_carried_on_exactly(finished_run, tmp_path, missing):
    shutil.copytree(finished_run, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(*missing))
    assert resume(tmp_path)[:4] == read_rows(finished_run / "progress.csv")
    assert not list(tmp_path.glob("*edited*"))


def test_progress_may_be_saved_while_the_run_goes_on(tmp_path):
    def save(run):
        if run.iteration in (3, 5):
            (tmp_path / "progress.csv").write_text(f"notes;{run.iteration}")

    train_toy(toy_config(tmp_path), before_record=save)
    assert [row["global_step"] for row in read_rows(tmp_path / "progress.csv")] == list(range(16, 129, 16))
    assert [path.read_text() for path in sorted(tmp_path.glob("*edited*"))] == ["notes;3", "notes;5"]


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_new_results_take_the_usual_names_and_earlier_ones_stay_together(tmp_path, caplog):
    (tmp_path / "notes.txt").write_text("mine")
    for run, names in enumerate([["summary", "video_0", "video_1"], ["summary", "video_0"], ["summary"]]):
        with output_folder(tmp_path, "video_*") as new:
            for name in names:
                (new / name).write_text(str(run))
    assert contents(tmp_path) == {
        "notes.txt": "mine",
        "summary": "2",
        **dict.fromkeys(["earlier_1/summary", "earlier_1/video_0", "earlier_1/video_1"], "0"),
        **dict.fromkeys(["earlier_2/summary", "earlier_2/video_0"], "1"),
    }
    assert str(tmp_path / "earlier_2") in caplog.text


def test_an_evaluation_that_fails_leaves_the_earlier_one_in_place(tmp_path):
    Report([{"success": True}], {}).write(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path) as new:
        Report([{"success": False}], {}).write(new)
        raise KeyboardInterrupt
    assert contents(tmp_path) == before
    assert len(list(tmp_path.iterdir())) == 2
