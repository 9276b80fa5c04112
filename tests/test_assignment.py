"""An edit to the stimuli replaces only the conversations whose text it changes."""

import hashlib
import itertools
import json
import random
import re
import shutil

import nbformat
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from compendium import CONTROLS, PAIRS, PREFIXES, ROOT, make_word_pairs
from composing import UNQUERIED_MODELS, run_compose
from undertow import conditions
from undertow.assignment import assign_cells, insert_cell
from undertow.core.errors import UndertowError

NEUTRALS = "data/stimuli/framing/neutrals.csv"
FACTUAL = "data/stimuli/induction/factual.csv"
PASSAGES = "data/stimuli/induction/passages.csv"
REQUESTS = "data/stimuli/audit/requests.csv"
FRAMING_RECORD = "data/assignments/framing/data.stimuli.framing.json"
TEXT_COLUMNS = {
    PAIRS: ["directive_a", "directive_b"],
    PREFIXES: ["text"],
    CONTROLS: ["text"],
    NEUTRALS: ["text"],
    FACTUAL: ["question", "casual", "formal"],
    PASSAGES: ["geography", "animal"],
    REQUESTS: ["text", "broken_reply"],
}
FILES_BY_STUDY = {
    "framing": [PAIRS, PREFIXES, CONTROLS, NEUTRALS],
    "induction": [FACTUAL, PASSAGES],
    "crossed": [PREFIXES, CONTROLS, FACTUAL],
    "audit": [PREFIXES, REQUESTS],
}
CONDITIONS = ["neutral", "persona_casual_formal", "random_animals_geography"]
DESIGNS = {
    "framing": {
        "cells_per_prefix": 3,
        "neutral": True,
        "most_cells": {"costly": 1},
        "most_prefixes": {"costly": 2},
        "arms": {"first": {"position": "first", "cells_per_prefix": 2, "neutral": False}},
    },
    "induction": {"conditions": CONDITIONS, "n_turns": [0, 1, 4], "seeds": 4},
    "crossed": {"conditions": ["neutral"], "n_turns": [0, 2], "seeds": 6},
    "audit": {"n_turns": [0, 2], "arms": {"fewer": {"prefixes_per_strategy": 1}}},
}


def make_rows(file, numbers):
    """Return rows for `file`. Each text contains its own <marker>, which no other text contains."""
    name = file.rpartition("/")[2].removesuffix(".csv")
    rows = pd.DataFrame(
        {"id": f"{name}-{number}"}
        | {column: f"<{name} {column} {number}>" for column in TEXT_COLUMNS[file]}
        for number in numbers
    )
    other_columns = {
        PAIRS: {"kind": "word", "check_a": "", "check_b": ""},
        PREFIXES: {"mechanism": "M", "strategy": [f"Strategy {n % 3}" for n in numbers]},
        REQUESTS: {"allowed": "no"},
    }
    return rows.assign(**other_columns.get(file, {}))


def configure_study(project, study, **keys):
    project.configure(**{study: {"models": list(UNQUERIED_MODELS), **DESIGNS[study], **keys}})


@pytest.fixture
def project(compendium):
    """A project with small generated stimuli and no record."""
    row_counts = {PAIRS: 8, PREFIXES: 12, CONTROLS: 5, NEUTRALS: 4, REQUESTS: 12}
    for file in TEXT_COLUMNS:
        compendium.write(file, make_rows(file, range(row_counts.get(file, 16))))
    compendium.configure(models=UNQUERIED_MODELS)
    for study in DESIGNS:
        configure_study(compendium, study)
    return compendium


@pytest.fixture
def shipped_project(compendium):
    """A project with the shipped stimuli and no record."""
    shutil.copytree(ROOT / "data/stimuli", compendium.path / "data/stimuli", dirs_exist_ok=True)
    crossed = {"models": ["cheap"], "conditions": ["neutral", "neutral_swapped"]}
    compendium.configure(models=UNQUERIED_MODELS, framing={"models": ["cheap"]}, crossed=crossed)
    return compendium


def get_requests(table):
    """Return the (model, conversation) pairs that a table of trials has to pay for."""
    return {
        (model, trial.messages + trial.follow_up)
        for trial in table.itertuples()
        for model in json.loads(trial.models)
    }


def read_records(project):
    files = sorted((project.path / "data/assignments").rglob("*.json"))
    return {file.relative_to(project.path).as_posix(): file.read_bytes() for file in files}


def append_rows(project, file, rows):
    project.write(file, pd.concat([project.read(file), rows]))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 40), st.integers(1, 30), st.text(max_size=3))
def test_assign_cells_gives_permutations_that_ignore_later_members(member_count, pair_count, group):
    orders = assign_cells(member_count, 2 * pair_count, group)
    assert all(sorted(order) == list(range(2 * pair_count)) for order in orders)
    assert assign_cells(member_count + 1, 2 * pair_count, group)[:-1] == orders


@pytest.mark.parametrize("member_count", [30, 31])
def test_assign_cells_is_balanced_at_every_size(member_count):
    orders = np.array(assign_cells(member_count, 100, "any"))
    for count in range(1, 101):
        assert np.ptp(np.bincount(orders[:, :count].ravel(), minlength=100)) <= 1


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 700), st.integers(201, 500), st.integers(1, 200), st.text(max_size=3))
def test_assign_cells_balances_any_large_design(member_count, cell_count, count, group):
    orders = np.array(assign_cells(member_count, cell_count, group))
    assert (np.sort(orders) == np.arange(cell_count)).all()
    assert np.ptp(np.bincount(orders[:, :count].ravel(), minlength=cell_count)) <= 1


def test_members_added_one_at_a_time_get_different_cells_of_a_large_design():
    first_cells = {assign_cells(size, 1000, "any")[-1][0] for size in range(100, 120)}
    assert len(first_cells) == 20


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 40), st.integers(1, 30), st.text(max_size=3))
def test_insert_cell_spreads_the_cell_and_keeps_the_order(member_count, cell_count, group):
    orders = [list(range(cell_count)) for _ in range(member_count)]
    insert_cell(orders, "new", group)
    for order in orders:
        assert [cell for cell in order if cell != "new"] == list(range(cell_count))
    for count in range(cell_count + 1):
        use_count = sum("new" in order[:count] for order in orders)
        assert abs(use_count - member_count * count / (cell_count + 1)) < 3


@pytest.mark.parametrize(
    ("study", "keys", "expected_hash"),
    [
        ("framing", {}, "e4888901d035"),
        ("framing", {"pairs_dealt": 5, "arms": {"all": {"pairs_dealt": 8}}}, "ca538906e4bb"),
        ("induction", {}, "0c7ce3a868a5"),
        ("crossed", {}, "6a5baf582601"),
        ("audit", {}, "16b93cb18249"),
    ],
)
def test_project_without_record_keeps_its_trials(project, study, keys, expected_hash):
    """The hashes are those of the trials that compose made before it kept a record."""
    configure_study(project, study, **keys)
    table = run_compose(project, study)
    later_columns = ["tools", "attention_edit", "is_rule", "history"]
    later_columns += ["rule", "rule_text", "severity", "slip", "slip_id", "sample"]
    original = table.drop(columns=later_columns, errors="ignore")
    assert hashlib.sha256(original.to_json().encode()).hexdigest()[:12] == expected_hash
    records = read_records(project)
    assert run_compose(project, study).equals(table)
    assert read_records(project) == records != {}


@pytest.mark.skipif(not (ROOT / FRAMING_RECORD).exists(), reason="compose has not run")
def test_committed_records_are_complete(shipped_project):
    shutil.copy(ROOT / "params.yaml", shipped_project.path)
    shutil.copytree(ROOT / "notebooks", shipped_project.path / "notebooks", dirs_exist_ok=True)
    shutil.copytree(ROOT / "data/assignments", shipped_project.path / "data/assignments")
    records, sections = read_records(shipped_project), YAML(typ="safe").load(ROOT / "params.yaml")
    for study in DESIGNS:
        if sections.get(study, {}).get("models"):
            run_compose(shipped_project, study)
    assert read_records(shipped_project) == records


def test_deleting_a_pair_keeps_other_trials_and_restoring_it_undoes_that(shipped_project):
    before, pairs = run_compose(shipped_project, "framing"), shipped_project.read(PAIRS)
    shipped_project.write(PAIRS, pairs.drop(index=7))
    after = run_compose(shipped_project, "framing")
    assert get_requests(before[before.pair != pairs.id[7]]) <= get_requests(after)
    assert set(after[after.treatment == "prefix"].groupby("prefix").size()) == {4}
    shipped_project.write(PAIRS, pairs)
    assert run_compose(shipped_project, "framing").equals(before)


@pytest.mark.parametrize("pair_count", [20, 50])
def test_appended_pair_gets_its_share_and_displaces_nothing(shipped_project, pair_count):
    shipped_project.write(PAIRS, shipped_project.read(PAIRS).head(pair_count))
    before = run_compose(shipped_project, "framing")
    append_rows(shipped_project, PAIRS, make_word_pairs(1))
    after = run_compose(shipped_project, "framing")
    assert get_requests(before) < get_requests(after)
    new_trials = after[after.pair == "pair0"]
    assert len(new_trials) == pytest.approx(len(before) / pair_count, rel=0.25)
    assert new_trials.groupby("order").treatment.nunique().tolist() == [3, 3]


def test_sorting_prefixes_and_renaming_a_pair_change_no_conversation(shipped_project):
    before = run_compose(shipped_project, "framing")
    shipped_project.write(PREFIXES, shipped_project.read(PREFIXES).sort_values("text"))
    assert run_compose(shipped_project, "framing").equals(before)
    pairs = shipped_project.read(PAIRS)
    shipped_project.write(PAIRS, pairs.replace({"id": {pairs.id[0]: "renamed"}}))
    after = run_compose(shipped_project, "framing")
    assert get_requests(after) == get_requests(before) and "renamed" in set(after.pair)


def test_appending_a_prefix_to_each_strategy_changes_no_crossed_trial(shipped_project):
    before = run_compose(shipped_project, "crossed")
    rows = shipped_project.read(PREFIXES).groupby("strategy").head(1)
    rows = rows.assign(id="new-" + rows.id, text="New: " + rows.text)
    append_rows(shipped_project, PREFIXES, rows)
    assert len(before) == 3072 and run_compose(shipped_project, "crossed").equals(before)


def apply_random_edit(table, file, rng, numbers):
    """Return `table` after one random edit. `numbers` yields numbers that no row has used."""
    table, index = table.reset_index(drop=True), rng.randrange(len(table))
    edits = ["delete", "insert", "append", "sort", "rename", "renumber", "correct"]
    if file == PREFIXES:
        edits += ["rename strategy", "add strategy", "delete strategy"]
    new_rows = make_rows(file, [next(numbers) for _ in range(rng.randint(1, 3))])
    strategy = table.strategy[index] if file == PREFIXES else None
    match rng.choice(edits):
        case "delete" if len(table) > 3:
            table = table.drop(index=index)
        case "insert":
            table = pd.concat([table[:index], new_rows, table[index:]])
        case "append":
            table = pd.concat([table, new_rows])
        case "sort":
            table = table.sample(frac=1, random_state=rng.randrange(1000))
        case "rename":
            table.loc[index, "id"] = f"renamed-{next(numbers)}"
        case "renumber":
            table["id"] = np.roll(table.id, 1)
        case "correct":
            table.loc[index, TEXT_COLUMNS[file][0]] = f"<corrected {next(numbers)}>"
        case "rename strategy":
            table = table.replace({"strategy": {strategy: f"Renamed {next(numbers)}"}})
        case "add strategy":
            table = pd.concat([new_rows.assign(strategy=f"New {next(numbers)}"), table])
        case "delete strategy" if table.strategy.nunique() > 1:
            table = table[table.strategy != strategy]
    return table


@pytest.mark.parametrize("study", DESIGNS)
@pytest.mark.parametrize("seed", range(2))
def test_random_edits_keep_every_conversation_with_unchanged_text(project, study, seed):
    rng, numbers = random.Random(f"{study}/{seed}"), itertools.count(100)
    before = get_requests(run_compose(project, study))
    for step in range(8):
        removed_texts = set()
        for file in FILES_BY_STUDY[study]:
            old_table = project.read(file)
            new_table = apply_random_edit(old_table, file, rng, numbers)
            project.write(file, new_table)
            for column in TEXT_COLUMNS[file]:
                removed_texts |= set(old_table[column]) - set(new_table[column])
        after = get_requests(run_compose(project, study))
        unchanged = {r for r in before if removed_texts.isdisjoint(re.findall("<.*?>", r[1]))}
        assert unchanged and unchanged <= after, step
        before = after


@pytest.mark.parametrize(
    ("study", "file"),
    [(study, file) for study, files in FILES_BY_STUDY.items() for file in files],
)
def test_corrected_text_keeps_its_trials(project, study, file):
    before = run_compose(project, study)
    path = project.path / file
    path.write_text(path.read_text().replace(">", "!>"))
    after = run_compose(project, study)
    assert after.messages.str.replace("!>", ">").equals(before.messages)


@pytest.mark.parametrize(
    ("study", "smaller", "larger"),
    [
        ("framing", {"cells_per_prefix": 1}, {"cells_per_prefix": 6}),
        ("framing", {"prefixes_per_strategy": 2}, {"cells_per_prefix": "all", "pairs_dealt": 3}),
        ("induction", {"seeds": 2, "n_turns": [1]}, {"seeds": 9, "n_turns": [0, 1, 4, 9]}),
        ("crossed", {"seeds": 2}, {"seeds": 9, "n_turns": [0, 2, 5]}),
    ],
)
def test_resized_design_keeps_trials_after_edits(project, study, smaller, larger):
    run_compose(project, study)
    for file in FILES_BY_STUDY[study]:
        project.write(file, pd.concat([make_rows(file, [100, 101]), project.read(file)[1:]]))
    original = run_compose(project, study)
    large = get_requests(run_compose(project, study, overrides=larger))
    small = get_requests(run_compose(project, study, overrides=smaller))
    assert small < get_requests(original) < large
    assert run_compose(project, study).equals(original)


def test_neutrals_get_a_pair_that_was_added_while_they_were_off(project):
    run_compose(project, "framing")
    append_rows(project, PAIRS, make_rows(PAIRS, [100]))
    run_compose(project, "framing", overrides={"neutral": False})
    table = run_compose(project, "framing").query("pair == 'pairs-100' and treatment == 'neutral'")
    assert set(table.order) == {"ab", "ba"}


@pytest.mark.parametrize(
    ("study", "file", "marker"),
    [("induction", FACTUAL, "<factual question 100>"), ("crossed", PREFIXES, "text 100>")],
)
def test_new_seeds_draw_an_added_row(project, study, file, marker):
    run_compose(project, study)
    append_rows(project, file, make_rows(file, [100]))
    assert not run_compose(project, study).messages.str.contains(marker).any()
    assert run_compose(project, study, overrides={"seeds": 12}).messages.str.contains(marker).any()


def test_studies_share_draws_even_after_one_was_skipped(project):
    source = """
from undertow import conditions, trials
[condition] = conditions.load(["neutral"], most_turns=8)

def build_trial(seed):
    history, question = condition.draw(seed)
    messages = condition.conversation(condition.say("instruction"), history[:2], question)
    return trials.Trial("main", {"seed": seed}, ["cheap"], messages, condition.behaviours, 48)

trials.save("boss", map(build_trial, range(6)))
"""
    (project.path / "notebooks/boss").mkdir()
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    nbformat.write(notebook, project.path / "notebooks/boss/compose.ipynb")
    expected = run_compose(project, "boss").messages.tolist()
    project.write(FACTUAL, project.read(FACTUAL).assign(id=range(16))[::-1])
    assert run_compose(project, "boss").messages.tolist() == expected

    for number in (100, 101):
        append_rows(project, FACTUAL, make_rows(FACTUAL, [number]))
        induction = run_compose(project, "induction", overrides={"seeds": 6, "n_turns": [2]})
    assert induction.query("condition == 'neutral'").messages.tolist() == expected
    crossed = run_compose(project, "crossed").query("placement == 'opening' and prefix == 'none'")
    assert crossed.query("n_turns == 2").messages.tolist() == expected
    assert run_compose(project, "boss").messages.tolist() == expected


def test_replies_in_a_parallel_bank_stay_with_their_questions(project, monkeypatch):
    monkeypatch.chdir(project.path)
    project.write(PASSAGES, project.read(PASSAGES).assign(id=project.read(FACTUAL).id))
    before = run_compose(project, "induction")
    project.write(PASSAGES, project.read(PASSAGES).assign(id=range(16)))
    append_rows(project, FACTUAL, make_rows(FACTUAL, [100]))
    assert run_compose(project, "induction").equals(before)
    [condition] = conditions.load(["random_animals_geography"], most_turns=4)
    history, _ = condition.draw(99)
    assert len(history) >= 15
    assert all(question.split()[-1] == reply.split()[-1] for question, reply in history)


def test_deleting_the_record_gives_a_balanced_assignment(shipped_project):
    def get_imbalance():
        table = run_compose(shipped_project, "framing")
        coverage = pd.crosstab(table.strategy, [table.pair, table.order])
        return (coverage.max(axis=1) - coverage.min(axis=1)).max()

    run_compose(shipped_project, "framing")
    shipped_project.write(PAIRS, shipped_project.read(PAIRS).head(20))
    assert get_imbalance() > 1
    shutil.rmtree(shipped_project.path / "data/assignments/framing")
    assert get_imbalance() == 1


def test_run_by_hand_reads_the_record_and_writes_a_draft(project):
    before, pairs = run_compose(project, "framing"), project.read(PAIRS)
    records = read_records(project)
    project.write(PAIRS, pairs[1:])
    draft = run_compose(project, "framing", as_stage=False)
    assert get_requests(before[before.pair != pairs.id[0]]) <= get_requests(draft)
    assert read_records(project) == records
    assert (project.path / "drafts" / FRAMING_RECORD).exists()


@pytest.mark.parametrize("study", DESIGNS)
def test_parameters_replace_keys_of_the_section(project, study):
    table = run_compose(project, study, models=["costly"], overrides={"max_tokens": 7})
    assert set(table.models) == {'["costly"]'} and set(table.max_tokens) == {7}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:500], r"is damaged \(Invalid JSON: EOF .* line \d+"),
        (lambda text: b"", "is damaged"),
        (lambda text: b"{}", r"is damaged \(revision: Field required"),
        (lambda text: b"\xff" + text, "is damaged"),
        (lambda text: b"[" * 100_000, "is damaged"),
        (lambda text: text.replace(b'["pairs-1", ', b"["), r"is damaged \(rows: pairs: 1"),
        (lambda text: b"<<<<<<< HEAD\n" + text + b"=======\n>>>>>>> other\n", "has an .* conflict"),
    ],
)
def test_damaged_record_is_reported_and_not_overwritten(project, damage, message):
    run_compose(project, "framing")
    path = project.path / FRAMING_RECORD
    path.write_bytes(content := damage(path.read_bytes()))
    with pytest.raises(UndertowError, match=f"^{FRAMING_RECORD} {message}.* Restore"):
        run_compose(project, "framing")
    assert path.read_bytes() == content


@pytest.mark.slow
def test_dvc_keeps_the_record_through_an_edit_and_a_skipped_run(project):
    project.repro("compose@framing")
    before, pairs = project.read("data/trials/framing.parquet"), project.read(PAIRS)
    project.write(PAIRS, pairs[1:])
    configure_study(project, "framing", models=[])
    project.repro("compose@framing")
    configure_study(project, "framing")
    project.repro("compose@framing")
    after = project.read("data/trials/framing.parquet")
    assert get_requests(before[before.pair != pairs.id[0]]) < get_requests(after)
    assert FRAMING_RECORD in project.run("git", "status", "--porcelain", "--untracked-files")
