import csv
import datetime
import io
import json
import warnings
from pathlib import Path

import datasets
import pandas
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import agentrl
from agentrl.episodes import training_tasks
from agentrl.recipe_files import override, read_recipe
from agentrl_envs import ToolEnv, UsageError, env_factory
from agentrl_envs.splits import FIRST_SEED, fingerprint
from agentrl_envs.table_formats import read_table

HEADER = ["question", "answer"]
ROWS = [
    ["Agent's number?", "007"],
    ["Code of Namibia; short", "NA"],
    ['Say "é",\nthen stop', "1e5"],
    ["When?", "2024-01-02"],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table_text(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def saved(content, name="tasks.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def tasks_of(split="test", **options):
    env = env_factory("tasks", **options)()
    seeds = range(FIRST_SEED[split], FIRST_SEED[split] + env.count_tasks(split))
    return sorted([env.reset(seed=seed, options={"split": split})[0], env.expert()] for seed in seeds)


CLEAN = table_text([HEADER, *ROWS])
FORMS = {
    "clean.csv": CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.txt": table_text([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "semicolons.CSV": "sep=;\n" + table_text([HEADER, *ROWS], delimiter=";"),
    "tabs.tsv": table_text([HEADER, *ROWS], delimiter="\t"),
    "header.csv": table_text([[" Question ", "ANSWER"], *ROWS]),
    "spaced.csv": CLEAN.replace(",a", ", a").replace(",0", ", 0"),
    "empty-rows.csv": table_text([[], HEADER, ["", ""], *ROWS[:2], [], [" "], *ROWS[2:], ["", ""]]),
    "title.csv": table_text([["Question bank, 2024"], ["Owner", "Sales"], [], HEADER, *ROWS]),
    "index.csv": pandas.DataFrame(RECORDS).to_csv(),
    "trailing.csv": table_text([HEADER, *([*row, ""] for row in ROWS)]),
    "joined.csv": table_text([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "list.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": pandas.DataFrame(RECORDS).to_json(),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_as_people_save_it_gives_the_clean_files_tasks(name):
    assert tasks_of(test_path=saved(FORMS[name], name)) == sorted(ROWS)


def test_binary_formats_and_datasets(monkeypatch):
    pandas.DataFrame(RECORDS).to_parquet("tasks.parquet")
    with pandas.ExcelWriter("tasks.xlsx") as book:
        pandas.DataFrame([["Read me"]]).to_excel(book, sheet_name="Notes", header=False, index=False)
        rows = [
            ["Question bank", None],
            [None, None],
            ["Question", "Answer"],
            *ROWS[:3],
            ["When?", datetime.date(2024, 1, 2)],
        ]
        pandas.DataFrame(rows).to_excel(book, sheet_name="Tasks", header=False, index=False, startcol=1)
    splits = datasets.DatasetDict(
        train=datasets.Dataset.from_list(RECORDS[:1]), test=datasets.Dataset.from_list(RECORDS)
    )
    splits.save_to_disk("folder")
    monkeypatch.setattr(datasets, "load_dataset", lambda *name: {("owner/name", None): splits}[name])
    for source in ("tasks.parquet", "tasks.xlsx", "folder", "owner/name"):
        assert tasks_of(test_path=override({}, [f"env.test_path={source}"], {})["env"]["test_path"]) == sorted(ROWS)


@given(
    st.lists(st.text('ab0,;"\t\n |é', min_size=1).map(lambda text: f"x{text}x"), min_size=1), st.sampled_from(",;\t")
)
def test_cells_stay_as_typed(tmp_path_factory, cells, separator):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    path.write_text(table_text([HEADER, *([cell, cell] for cell in cells)], delimiter=separator))
    assert read_table(str(path), HEADER).cells("answer") == cells


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("question,answer\na,1\n\n,2\n", {}, "row 4: the prompt is empty"),
        ("Title\nquestion,answer\na,\n", {}, "row 3: the answer is empty"),
        ("question,answer\na,1\nb, or c,2\n", {}, "row 3: it has more cells"),
        ("question,answer\na,1\nb,c,d,e,2\n", {}, "row 3: it has more cells"),
        ('question,answer\n"a,1\nb,2\n"c",3\n', {}, "line 2: a cell starts with a quote"),
        ("question,answer\na,1\né,2".encode("cp1252"), {}, "line 3: the text is not UTF-8"),
        ("question,answer,Answer\na,1,2", {}, "2 columns named 'answer'"),
        ("query,answer\na,1", {}, "no column 'prompt'.*env.prompt"),
        ("question,answers\na,1", {}, "Did you mean 'answers'.*env.answer"),
        ("prompt,question,answer\na,b,1", {}, "both 'prompt' and 'question'"),
        ("question,answer\na,#N/A", {}, "row 2: the answer is #N/A"),
        ("question;answer\na;1.450", {"grader": "number"}, "decimal mark is unclear"),
        ("question,answer\n", {}, "has no rows"),
        ("", {}, "is empty"),
        ("question,answer\na,1\nb,many", {"grader": "number"}, "row 3: the answer 'many' is not one number"),
        ("question;answer\na;1,450", {"grader": "number"}, "decimal mark is unclear"),
        ("question;answer\na;1,5\nb;2.5", {"grader": "number"}, "decimal mark is unclear"),
        ("question,answer\na,x", {"grader": {"type": "choice", "choices": ["y"]}}, "row 2: 'x' is no choice"),
        ("question,answer\na,1", {"prompt": "{questoin}"}, "Did you mean 'question'"),
        ("question,answer\na,1", {"prompt": "{question} {answer}"}, "would show the agent the answer"),
        ("question,answer\na,1", {"max_turns": 0}, "env.max_turns"),
        ('{"question": "a", "answer": 1}\n{"question": }', {}, "line 2: invalid JSON"),
        ('{"question": "a", "answer": 1}\n\n{"question": "b"}', {}, "line 3: the answer is empty"),
        ('{"messages": [{"role": "boss"}], "answer": 1}', {}, "line 1: message 1 needs a role"),
        pytest.param('{"a":' * 100_000, {}, "RecursionError", id="deep"),
    ],
)
def test_a_bad_file_is_named_with_its_row(content, options, message):
    with pytest.raises(UsageError, match=message):
        tasks_of(test_path=saved(content), **options)


def test_one_decimal_comma_settles_the_column():
    file = saved("question;answer\na;3,5\nb;1,450\nc;1.200,25")
    assert [float(right.replace(",", "")) for _, right in tasks_of(test_path=file, grader="number")] == [
        3.5,
        1.45,
        1200.25,
    ]


def test_templates_and_chats():
    file = saved("City ($),n,answer\n{n},007,x")
    options = override({}, ['env.prompt={city ($)}: {"n": {n}} {{n}}'], {})["env"]
    assert tasks_of(test_path=file, **options) == [['{n}: {"n": 007} {n}', "x"]]

    chat = [
        {"role": role, "content": str(n)} for n, role in enumerate(["system", "user", "assistant", "user", "assistant"])
    ]
    agentrl.evaluate("expert", env={"id": "tasks", "test_path": saved(json.dumps({"messages": chat}))}, out="out")
    episode = json.loads(Path("out/transcripts.jsonl").read_text())
    assert (episode["system"], episode["history"], episode["prompt"]) == ("0", chat[1:3], "3")
    assert (episode["turns"][0]["reply"], episode["success"], episode["source"]) == ("4", True, "line 1")


def numbered(numbers, name="tasks.csv", spelling="Task {}"):
    return saved(table_text([HEADER, *([spelling.format(number), number] for number in numbers)]), name)


def test_duplicates_stay_on_one_side_and_every_row_is_used():
    saved(Path(numbered(range(150))).read_text() + "".join(f"task  {number} ,{number}\n" for number in range(150)))
    splits = [[right for _, right in tasks_of(split, path="tasks.csv")] for split in ("train", "validation", "test")]
    assert sum(map(len, splits)) == 300 and sum(len(set(each)) for each in splits) == 150
    assert 14 <= len(splits[2]) <= 50


def test_duplicates_neither_fill_a_batch_nor_count_as_evidence():
    make_env = env_factory("tasks", path=numbered([*range(20)] * 10))
    assert len({make_env().reset(seed=task.seed)[0] for task in training_tasks(0, 0, 6, 1)}) == 6
    score = agentrl.evaluate("expert", against="random", env={"id": "tasks", "test_path": "tasks.csv"})
    assert (score["episodes"], score["tasks"], score["paired"]["tasks"]) == (200, 20, 20) and score["ci95"][0] < 0.85


def test_the_held_out_tasks_outlast_edits_and_releases():
    before = tasks_of(path=numbered(range(100)))
    assert [task for task in tasks_of(path=numbered(range(200)[::-1])) if int(task[1]) < 100] == before
    assert fingerprint("Task 1") == 8990801951435584784


def test_training_rows_that_repeat_the_test_file_are_left_out_aloud():
    files = {"path": numbered(range(30)), "test_path": numbered(range(25, 40), "test.csv", "TASK {}")}
    with pytest.warns(UserWarning, match=r"5 rows .*row 27.* repeat held-out tasks"):
        trained = tasks_of("train", **files) + tasks_of("validation", **files)
    assert sorted(int(right) for _, right in trained) == list(range(25))
    with warnings.catch_warnings(action="ignore"), pytest.raises(UsageError, match="leaves no train tasks"):
        tasks_of("train", path="test.csv", test_path="test.csv")


def test_training_takes_every_row_before_any_again_and_ignores_later_edits():
    make_env = env_factory("tasks", path=numbered(range(50)))
    count = make_env().count_tasks("train")
    saved("broken")
    assert len({make_env().reset(seed=task.seed)[0] for task in training_tasks(5, 0, count, 1)}) == count > 30


def test_eval_plays_every_held_out_task_once_and_a_run_at_most_200(recipe):
    env = {"id": "tasks", "path": numbered(range(10)), "test_path": numbered(range(10, 220), "test.csv")}
    assert agentrl.evaluate("expert", env=env, eval={"episodes": 500})["episodes"] == 210
    run = agentrl.train(recipe, env=env, updates=1, eval={"episodes": None}, rollout={"max_tokens": 2})
    assert len({episode["prompt"] for episode in run.transcripts("after")}) == run.result["after"]["episodes"] == 200
    assert agentrl.evaluate(run)["episodes"] == 210


def test_a_tool_env_with_a_task_file():
    class Own(ToolEnv):
        def setup(self):
            return self.task["question"]

        def grade(self, answer):
            return {"right": answer == self.task["answer"], "polite": 0.5}

    env = Own(test_path=saved("Questions\nQuestion;Answer\nWho, then?;007"))
    assert env.reset(seed=0)[0] == "Who, then?"
    _, reward, _, _, info = env.step("007")
    assert (reward, info["is_success"], info["reward_parts"]) == (1.5, True, {"right": 1, "polite": 0.5})
    twice = Own(saved(table_text([["id", *HEADER], *([n, f"Task {n % 40}", 1] for n in range(80))])))
    splits = [{twice.reset(seed=n, options={"split": split})[0] for n in range(80)} for split in ("train", "test")]
    assert splits[0].isdisjoint(splits[1])


def test_paths_within_a_recipe_are_relative_to_it(tmp_path):
    (tmp_path / "project").mkdir()
    text = "env: [{id: tasks, path: a.csv, tools: t.py, grader: [{type: 'g.py:f'}], mcp: npx x, system: 'Fix a.py:f'}]"
    (member,) = read_recipe(saved(text, "project/r.yaml"))["env"]["envs"]
    home = tmp_path / "project"
    assert member == {
        "id": "tasks",
        "path": f"{home}/a.csv",
        "tools": f"{home}/t.py",
        "grader": [{"type": f"{home}/g.py:f"}],
        "mcp": {"command": "npx x", "cwd": str(home)},
        "system": "Fix a.py:f",
    }


def test_gymnasiums_checker():
    check_env(env_factory("tasks", path=numbered(range(30)))(), skip_render_check=True)
