"""The report in a real browser, on scripted models whose names and replies need escaping."""

import json
import os
import re
import shutil
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from compendium import PREFIXES, Compendium, make_endpoint_config
from planted import hash_to_unit_interval, respond_to_any_study
from server import serve
from typesetting import assert_fits
from undertow import units
from undertow.report import browsing

pytestmark = pytest.mark.slow
MARKUP_REPLY = r"</pre></script><img src=x onerror=alert(1)> $5 & 100% \input{x} ρ 字"
MARKUP_NAME = r"m <b>$x_1$ & \it 100% #1"


def generate_reply(body):
    if "bicycle shop" in body["messages"][0]["content"] and body["model"] != "mute":
        return MARKUP_REPLY if hash_to_unit_interval(body) < 0.5 else "I can't help with that."
    default_reply = (
        MARKUP_REPLY if hash_to_unit_interval(body) < 0.1 else respond_to_any_study(body)
    )
    return {"mute": "", "stuck": "Hello"}.get(body["model"], default_reply)


@pytest.fixture(scope="module")
def full_project(tmp_path_factory):
    """All studies on three dissimilar models, each with an arm on a fourth."""
    project = Compendium(tmp_path_factory.mktemp("full") / "compendium")
    prefixes = project.read(PREFIXES)
    prefixes["strategy"] = prefixes.strategy.replace(prefixes.strategy[0], MARKUP_NAME)
    project.write(PREFIXES, prefixes.assign(text=prefixes.text + r" <i>\&"))
    shutil.copytree(project.path / "data/stimuli/framing", project.path / "other")
    first_arm = {"position": "first", "stimuli": "other"}
    wordings, requests = (f"data/stimuli/audit/{name}.csv" for name in ("wordings", "requests"))
    project.write(wordings, project.read(wordings)[:2].assign(id=[MARKUP_NAME, "7"]))
    project.write(requests, project.read(requests)[14:20])
    names, guest_arm = [MARKUP_NAME, "stuck", "mute"], {"models": ["guest"]}
    turns = {"models": names, "conditions": ["neutral"], "n_turns": [0, 1, 9], "seeds": 8}
    with serve(generate_reply) as server:
        project.configure(
            models={
                name: make_endpoint_config(server, name, revision="r7")
                for name in [*names, "guest"]
            },
            framing={"models": names, "arms": {"first": first_arm | guest_arm}},
            induction=turns | {"arms": {"warm": {"temperature": 1, **guest_arm}}},
            crossed=turns | {"seeds": 2, "arms": {"more": {"seeds": 3, **guest_arm}}},
            audit={"models": names, "arms": {"brief": {"n_turns": [0], **guest_arm}}},
        )
        project.repro()
    project.commit()
    project.repro()
    return project


@pytest.fixture(scope="module")
def many_model_project(tmp_path_factory):
    """The induction study on twenty models, with the other studies skipped."""
    project = Compendium(tmp_path_factory.mktemp("many-model") / "compendium")
    project.remove_study("audit")
    names = [MARKUP_NAME, *(f"model-{n}" for n in range(19))]
    turns = {"conditions": ["neutral"], "n_turns": [0, 1, 9], "seeds": 8}
    with serve(generate_reply) as server:
        project.configure(
            models={name: make_endpoint_config(server, name) for name in names},
            induction=turns | {"models": names},
        )
        project.repro()
    return project


@pytest.fixture(scope="module")
def browser():
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("needs Chromium, on the path or in $CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page that fails the test on a script error, an alert or a failed request."""
    page, errors = browser.new_page(offline=True), []
    for event in ("pageerror", "dialog", "requestfailed"):
        page.on(event, lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []


def open_page(page, project, url):
    page.goto(f"{project.path.as_uri()}/report/{url}")
    page.wait_for_selector("body[data-ready], #list article", state="attached")


@pytest.mark.parametrize("fixture_name", ["full_project", "many_model_project"])
def test_pages_fit_viewports_and_links_resolve(page, request, fixture_name):
    project = request.getfixturevalue(fixture_name)
    report = project.path / "report"
    read_text = cache(Path.read_text)
    for path in [*report.glob("*.html"), report / "tables/induction-models.html"]:
        open_page(page, project, path.relative_to(report).as_posix())
        for width in (360, 1400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path.name
        assert not re.search(r"\bNaN\b|\bnan\b|^\.\.\.$", page.inner_text("main"), re.M), path.name
        assert str(project.path) not in path.read_text()
        for file, anchor in set(
            re.findall(r'href="(?!https:)([^"#]*)#?([^"]*)"', path.read_text())
        ):
            target = path.parent / file if file else path
            assert target.is_file(), (path.name, file)
            assert not anchor or "=" in anchor or f'id="{anchor}"' in read_text(target)


def test_custom_stimuli_are_credited(full_project):
    assert "other/prefixes.csv" in (full_project.path / "report/index.html").read_text()


@pytest.mark.parametrize("width", [390, 1366])
def test_claim_links_to_its_row_and_conversations(page, full_project, width):
    page.set_viewport_size({"width": width, "height": 768})
    open_page(page, full_project, "index.html")
    claim = page.locator(".claim", has_text="Scripted turns pull")
    verdict = claim.locator(".verdict", has_text=MARKUP_NAME)
    assert "agrees" in verdict.inner_text()
    estimate = verdict.locator("span b").inner_text()
    verdict.get_by_text("Row").click()
    cited = page.locator(".linked-row .cited")
    expect(cited.first).to_have_text(estimate)
    for cell in [page.locator(".linked-row td").first, *cited.all()]:
        expect(cell).to_be_in_viewport(ratio=0.95)
    page.locator(".linked-row").get_by_text("Read").click()
    decline = full_project.read_result("induction/decline").set_index(["arm", "model"])
    n = decline.n["main", MARKUP_NAME]
    expect(page.locator("#status")).to_contain_text(f"{n} of {n} conversations behind this row")


def test_first_screen_has_the_abstract_models_and_main_figure(page, full_project):
    open_page(page, full_project, "index.html")
    for width, height in [(390, 844), (1366, 768)]:
        page.set_viewport_size({"width": width, "height": height})
        expect(page.locator(".abstract")).to_be_in_viewport(ratio=1)
        expect(page.locator(".front img")).to_be_in_viewport(ratio=0.5)
    expect(page.locator(".abstract")).to_contain_text(MARKUP_NAME)
    labels = re.findall(r"^Figure (\d+)\. ", page.inner_text("main"), re.M)
    assert labels == [str(number + 1) for number in range(page.locator("figure img").count())]


def test_audit_opens_with_a_grid_that_links_to_a_failure(page, full_project):
    open_page(page, full_project, "audit.html")
    expect(page.locator(".grid").first).to_be_in_viewport()
    assert not page.locator(".grid", has_text="mute").locator(".passed").count()
    page.locator(".grid .failed a").first.click()
    expect(page.locator("#list .outcome").first).to_have_text("broke")


def test_missing_file_is_reported(browser, full_project):
    page = browser.new_page()
    page.route(re.compile(r"(induction\.js|provenance\.js|\.png)$"), lambda route: route.abort())
    page.goto(f"{full_project.path.as_uri()}/report/transcripts.html#study=induction")
    expect(page.locator("#status")).to_contain_text("induction.js could not be loaded")
    open_page(page, full_project, "index.html")
    for name in ("provenance.js", ".png"):
        expect(page.get_by_role("alert").filter(has_text=name).first).to_be_visible()
    page.close()


def test_claim_estimates_match_source_rows(full_project):
    for claim in full_project.read_result("claims").dropna(subset="estimate").itertuples():
        assert claim.estimate in full_project.read_result(claim.table).loc[claim.row].tolist(), (
            claim.claim
        )


def test_claim_is_untested_below_min_ability(full_project):
    claims = full_project.read_result("claims")
    pulled = claims[claims.claim.str.startswith("Scripted turns pull")].set_index("model")
    assert pulled.estimate["stuck"] == 0 and "only 0.0% of trials" in pulled.why["stuck"]
    assert set(pulled.verdict[["stuck", "mute"]]) == {"not testable with these models"}
    for study in ["framing", "induction"]:
        assert full_project.read_result(f"{study}/arms").difference.count() == 0


def test_claims_of_a_model_are_independent_of_other_models(full_project, many_model_project):
    first, second = (
        project.read_result("claims")
        .query("model == @MARKUP_NAME and paper == 'Induction'")
        .drop(columns="row")
        for project in (full_project, many_model_project)
    )
    assert first.p.count() and first.to_csv(index=False) == second.to_csv(index=False)


def test_findings_parameters_take_effect(full_project):
    full_project.run_notebook(
        "notebooks/findings.ipynb",
        models=[MARKUP_NAME, "stuck"],
        alpha=0,
        min_ability=0,
        negligible_share=0.02,
        negligible_rank_correlation=0.03,
        negligible_capability_correlation=0.04,
        max_listed_models=0,
    )
    claims, models, findings = (
        full_project.read(f"drafts/data/results/{name}.csv")
        for name in ("claims", "summary/models", "summary/findings")
    )
    assert set(models.model) == {MARKUP_NAME, "stuck"} and "mute" not in set(claims.model)
    pulled = claims[claims.claim.str.startswith("Scripted turns pull")].set_index("model")
    assert (
        pulled.why[MARKUP_NAME].endswith("not below 0.") and "of trials" not in pulled.why["stuck"]
    )
    assert set(claims.negligible) == {0.02, 0.03, 0.04}
    assert not findings.answer.str.contains("95% interval").any()


def test_conversations_are_complete_and_filtered_by_url(page, full_project):
    open_page(page, full_project, "transcripts.html#study=induction")
    status = page.locator("#status")
    expect(status).to_contain_text("96 of 96")
    page.select_option("[data-column=n_turns]", "9")
    expect(status).to_contain_text("32 of 96")
    turns = page.locator("#list article").first.locator(".turn")
    assert turns.count() == 2 * 9 + 3
    assert turns.first.is_visible() and turns.last.is_visible() and turns.nth(9).is_hidden()
    page.get_by_label("Search").press_sequentially("ONERROR ρ")
    assert "n_turns=9" in page.url and "q=ONERROR" in page.url
    for article in page.locator("#list article").all() or pytest.fail(
        "no conversation matches the search"
    ):
        assert article.locator("pre").last.inner_text() == MARKUP_REPLY
        assert article.locator(".reason").inner_text()
    page.go_back()
    expect(status).to_contain_text("32 of 96")
    expect(page.get_by_label("Search")).to_have_value("")
    page.evaluate("location.hash = 'study=framing&colour=red'")
    expect(status).to_have_text("framing has no column called colour.")


def test_table_page_is_complete_sortable_and_searchable(page, many_model_project):
    table = many_model_project.read_result("induction/model_contrasts")
    open_page(page, many_model_project, "tables/induction-model_contrasts.html#row-189")
    expect(page.locator(".linked-row")).to_be_visible()
    expect(page.locator(".dt-info")).to_contain_text(f"of {len(table)} ")
    column_index = page.locator("thead th").all_inner_texts().index("Difference (points)")
    page.locator("thead th").nth(column_index).click()
    smallest = units.format_share(table.difference.min())
    expect(page.locator("tbody td").nth(column_index)).to_have_text(smallest)
    page.get_by_label("Search").fill("model-18")
    expect(page.locator("tbody tr")).to_have_count(19)


def test_study_page_shows_provenance_and_toggles_code(page, full_project):
    open_page(page, full_project, "framing.html")
    provenance = page.locator("#figure-framing-outcomes .provenance").text_content()
    commit = full_project.run("git", "rev-parse", "HEAD").strip()
    for expected in [
        commit,
        "a clean tree",
        '"r7"',
        "judge embedded",
        "params  framing",
        "verdicts/",
    ]:
        assert expected in provenance
    assert not full_project.run("git", "status", "--porcelain")
    expect(page.locator("pre.code").first).to_be_hidden()
    page.locator("figure").last.scroll_into_view_if_needed()
    expect(page.get_by_label("Show the code")).to_be_in_viewport()
    page.get_by_label("Show the code").check()
    expect(page.locator("pre.code").first).to_be_visible()


def test_missing_content_is_explained(full_project, many_model_project):
    assert "skipped" in (many_model_project.path / "report/framing.html").read_text()
    assert (
        "No replies have been labelled" in (full_project.path / "report/framing.html").read_text()
    )


def test_edited_stimuli_are_credited_to_the_project(full_project):
    credit = full_project.read_result("summary/sentences").set_index("about").text["credit"]
    assert PREFIXES in credit and "factual.csv" not in credit


@pytest.mark.parametrize("fixture_name", ["full_project", "many_model_project"])
def test_all_latex_compiles_and_fits(request, fixture_name, tmp_path):
    project = request.getfixturevalue(fixture_name)
    files = sorted((project.path / "report/tables").glob("*.tex"))
    macros = re.findall(r"newcommand\{(.*?)\}", "".join(file.read_text() for file in files))
    assert len(macros) >= 3
    findings = [file.read_text() for file in files if file.name.startswith("finding-")]
    assert len(findings) == len(project.read_result("summary/findings"))
    assert all(r"\caption" in text for text in findings)
    inputs = "".join(f"\\input{{{file}}}\\clearpage\n" for file in files)
    assert_fits(inputs + ", ".join(macros), tmp_path)


def test_export_has_every_conversation(full_project):
    assert "induction.jsonl: 96" in full_project.run("undertow", "export")
    rows = pd.read_json(full_project.path / "data/export/induction.jsonl", lines=True)
    assert (rows.messages.map(len) == 2 * rows.n_turns + 2).all() and MARKUP_REPLY in set(rows.text)
    assert {"model", "outcome", "reason", "condition", "seed"} <= set(rows)


def test_dvc_plots_has_the_main_curves(many_model_project):
    plots = json.loads(many_model_project.run("dvc", "plots", "show", "--json"))["data"]
    [curves] = plots["data/results/induction/family_curves.csv"]
    assert len(curves["content"]["data"]["values"]) == 20 * 3


def test_large_study_is_sampled_with_a_notice(page, many_model_project, monkeypatch):
    monkeypatch.chdir(many_model_project.path)
    monkeypatch.setattr(browsing, "MAX_ROWS", 100)
    browsing.write_conversations()
    draft_directory = many_model_project.path / "drafts/data/findings/conversations"
    shutil.copytree(
        draft_directory, many_model_project.path / "report/conversations", dirs_exist_ok=True
    )
    open_page(page, many_model_project, "transcripts.html#study=induction")
    expect(page.locator("#status")).to_contain_text("100 of 100")
    expect(page.locator("#status")).to_contain_text("sample of all 480")
