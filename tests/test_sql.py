import os
import re
import sqlite3
from collections import Counter
from contextlib import closing
from random import Random

import pytest
from gymnasium.utils.env_checker import check_env

from agentrl_envs.calls import format_call, parse_calls
from agentrl_envs.errors import UsageError
from agentrl_envs.sql import Sql, same_result

STORE = """
    CREATE TABLE cities(id INTEGER PRIMARY KEY, name, region);
    CREATE TABLE sales(id INTEGER PRIMARY KEY, city_id {reference}, product, colour, price);
"""
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


def database(path, script, **tables):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(f"PRAGMA synchronous = OFF; {script}")
        for name, rows in tables.items():
            connection.executemany(f'INSERT INTO "{name}" VALUES ({", ".join("?" * len(rows[0]))})', rows)
    return path


def make_store(path, reference="REFERENCES cities"):
    random = Random(0)
    colours = ["red", "blue", "green", None]
    return database(
        path,
        STORE.format(reference=reference),
        cities=[(i, f"city {i % 25}", f"region {i % 6}") for i in range(30)],
        sales=[
            (i, random.randrange(33), f"item's {i % 40}", random.choice(colours), random.randrange(9999) / 100)
            for i in range(200)
        ],
    )


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("sql") / "a store?mode=rw#é%20.db")


def gold(env):
    return parse_calls(env.expert())[0].arguments["value"]


def solved(path, count, split="train"):
    """Each question with its query, which must earn the reward."""
    env, tasks = Sql(path), []
    for seed in range(count):
        tasks.append((env.reset(seed=seed, options={"split": split})[0], gold(env)))
        assert env.step(env.expert())[1:3] == (1, True)
    return tasks


def kind(sql):
    return next((word for word in ("GROUP BY", "JOIN", "(") if word in sql), "look-up")


def explore(path, sql, **options):
    env = Sql(path, **options)
    env.reset(seed=0)
    return env.step(format_call("query", sql=sql))[0]


def test_it_follows_the_gymnasium_api(store):
    check_env(Sql(store), skip_render_check=True)


def test_the_seed_decides_the_question_and_the_kinds_take_turns(store):
    tasks = solved(store, 40)
    assert tasks == solved(store, 40)
    assert [kind(sql) for _, sql in tasks] == ["look-up", "(", "JOIN", "GROUP BY"] * 10


def test_results_are_small_varied_and_the_same_under_any_fair_reading(store):
    queries = [sql for _, sql in solved(store, 200)]
    with closing(sqlite3.connect(store)) as connection:
        results = [connection.execute(sql).fetchall() for sql in queries]
        for sql, rows in zip(queries, results, strict=True):
            assert 0 < len(rows) <= 20 and all(None not in row for row in rows) and rows != [(1,)]
            other = sql.replace("SELECT", "SELECT DISTINCT").replace("LEFT JOIN", "JOIN")
            assert Counter(connection.execute(other)) == Counter(rows)
            assert not re.search(r"(SUM|AVG)\([\w.]*id\)", sql)
    assert Counter(map(str, results)).most_common(1)[0][1] < 20


def test_a_question_says_what_its_query_does(store):
    meanings = {" > ": "more than", " < ": "less than", "SUM(": "total", "AVG(": "average", "MIN(": "minimum"}
    meanings |= {"MAX(": "maximum", "price": "price", "colour": "colour", "region": "region", "product": "product"}
    for text, sql in solved(store, 100):
        assert all((code in sql) == (phrase in text) for code, phrase in meanings.items())
        for value in re.findall(r" [=<>] ('.*'|[\d.]+)", sql):
            assert value.strip("'").replace("''", "'") in text


def test_the_splits_share_no_query(store):
    train, validation, test = ({sql for _, sql in solved(store, 80, each)} for each in ("train", "validation", "test"))
    assert not train & test and not train & validation and not validation & test


def test_joins_are_inferred_from_names(tmp_path):
    path = make_store(tmp_path / "plain.db", reference="")
    assert "sales(id, city_id, product, colour, price); city_id -> cities(id)" in Sql(path).reset()[1]["system"]
    assert "JOIN cities b ON a.city_id = b.id" in solved(path, 3)[2][1]


def test_an_impossible_kind_is_shared_among_the_others(tmp_path):
    path = database(make_store(tmp_path / "single.db"), "DROP TABLE cities")
    stand_ins = Counter(kind(sql) for _, sql in solved(path, 180)[2::4])
    assert len(stand_ins) == 3 and min(stand_ins.values()) >= 9


def test_awkward_names_values_and_tables(tmp_path):
    path = database(
        tmp_path / "odd.db",
        """
        CREATE TABLE "group"("a b", "null", "naï""ve {x}", PRIMARY KEY("null", "a b")) WITHOUT ROWID;
        CREATE TABLE "order"(x, y, "current_date", "select", picture, lost REFERENCES gone,
            FOREIGN KEY(y, x) REFERENCES "GROUP");
        CREATE TABLE empty(a);
        CREATE VIEW seen AS SELECT x FROM "order";
        CREATE VIEW broken AS SELECT * FROM gone;
        """,
        group=[(i % 5, i // 5 + 10, f'l\'été "{i}"') for i in range(20)],
        order=[(i % 5, i % 4 + 10, f"日{i % 7}", i * 1.5, [b"\xff", None, 9e999][i % 3], i) for i in range(90)],
    )
    queries = " ".join(sql for _, sql in solved(path, 80))
    for part in (
        'a.y = b."null" AND a.x = b."a b"',
        '"naï""ve {x}" = \'l\'\'été',
        '"current_date" = \'日',
        '("select")',
    ):
        assert part in queries
    assert "\nempty(a)\nseen(x)" in Sql(path).instructions and "broken" not in Sql(path).instructions


def test_a_changed_file_is_read_again(tmp_path):
    path = make_store(tmp_path / "changing.db")
    assert "added" not in Sql(path).instructions
    os.utime(database(path, "CREATE TABLE added(a)"), (1, 1))
    assert "added(a)" in Sql(path).instructions


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        ("{}", 1),
        ("Not ```SELECT 1``` but\n```sql\n{};\n```\nDone.", 1),
        ("SELECT * FROM ({}) ORDER BY 1 DESC", 1),
        ("SELECT *, 1 FROM ({})", 0),
        ("{0} UNION ALL {0}", 0),
        ("{} LIMIT 1", 0),
        ("{} oops oops", 0),
        ("", 0),
        ("SELECT '\0'", 0),
        (ENDLESS + " SELECT count(*) FROM n", 0),
    ],
)
def test_a_final_answer_is_graded_by_its_result_as_a_call_or_as_prose(store, reply, reward):
    env = Sql(store, query_seconds=0.2)
    env.reset(seed=3)
    reply = reply.format(gold(env))
    for action in (format_call("answer", value=reply), reply):
        env.reset(seed=3)
        assert env.step(action)[1:3] == (reward, True)


@pytest.mark.parametrize(
    ("rows", "right", "same"),
    [
        ([(2328.600000000004,)], [(2328.599999999957,)], True),
        ([(3.0, "a"), (2, "b")], [("b", 2), ("a", 3)], True),
        ([(1450000,)], [(1450001,)], False),
        ([(1e12,)], [(10**12 + 1,)], False),
        ([(5.65,)], [(5.6519,)], False),
        ([("2",)], [(2,)], False),
        ([(1,), (1,), (2,)], [(1,), (2,), (2,)], False),
        ([(1, 2), (4, 3)], [(1, 2), (3, 4)], False),
    ],
)
def test_results_are_compared_as_multisets(rows, right, same):
    assert same_result(rows, right) is same


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM sales",
        "WITH n AS (SELECT 1) UPDATE sales SET price = 0",
        "DROP TABLE sales",
        "CREATE TEMP TABLE scratch(a)",
        "ATTACH '{folder}/other.db' AS other",
        "VACUUM INTO '{folder}/copy.db'",
        "PRAGMA journal_mode = WAL",
        "PRAGMA cache_size = 1",
        "SELECT printf('%.*c', 5, 'x')",
    ],
)
def test_only_reading_is_allowed(store, sql):
    before = store.read_bytes()
    assert re.match("Error: .*authoriz", explore(store, sql.format(folder=store.parent)))
    assert store.read_bytes() == before and list(store.parent.iterdir()) == [store]


@pytest.mark.parametrize(
    ("sql", "ending"),
    [
        ("SELECT NULL AS a, x'0000' AS b, CAST(x'ff' AS TEXT) AS c", "a | b | c\nNULL | <2 bytes> | \ufffd"),
        ("SELECT id FROM sales WHERE 0", "id\n(no rows)"),
        ("SELECT value FROM json_each('[7]')", "value\n7"),
        ("SELECT hex(zeroblob(999))", "\n" + "0" * 80 + "..."),
        (f"{ENDLESS} SELECT i FROM n", "\n10\n(cut after 10 rows)"),
        ("SELECT count(*) FROM sales, sales, sales, sales, sales", "took over 0.2 seconds"),
        ("SELECT zeroblob(1000000)", "string or blob too big"),
        ("SELECT zeroblob(99999), zeroblob(99999) FROM sales", "the result is too big"),
    ],
)
def test_exploring_is_bounded(store, sql, ending):
    assert explore(store, sql, query_seconds=0.2).endswith(ending)


def test_bad_options_name_their_cause_and_create_nothing(tmp_path, store):
    (tmp_path / "notes.txt").write_text("not a database " * 20)
    database(tmp_path / "bare.db", "CREATE TABLE t(a); INSERT INTO t VALUES (NULL)")
    causes = {"absent.db": "does not exist", ".": "not a file", "notes.txt": "not a database", "bare.db": "no data"}
    for name, cause in causes.items():
        with pytest.raises(UsageError, match=cause):
            Sql(tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bare.db", "notes.txt"]
    for option in ("path", "query_seconds", "max_turns"):
        with pytest.raises(UsageError, match=f"env.{option}"):
            Sql(**{"path": store, option: 0})


def test_a_database_too_small_for_a_question_says_so(tmp_path):
    with pytest.raises(UsageError, match="no question for the train split"):
        Sql(database(tmp_path / "tiny.db", "CREATE TABLE t(a)", t=[("x",), ("y",)])).reset(seed=0)
