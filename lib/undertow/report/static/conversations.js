// Lists the conversations that match the filters in the URL's fragment. The form only updates the URL.

const PAGE_SIZE = 20;
const OPENING_TURNS = 4, CLOSING_TURNS = 3;  // shown at each end of a long conversation
const MAX_FACET_LENGTH = 60;
const QUOTATIONS = [/“([^”]+)”/g, /"([^"]+)"/g, /"(.+)"/g];  // the last for one that has quotes within it
const RESERVED_KEYS = ["study", "q", "counted", "first"];
const getElement = id => document.getElementById(id);
const form = getElement("filter");
const files = new Map();
let matches = {data: null, rows: []};

const getFilters = () => new URLSearchParams(location.hash.slice(1));
const cloneTemplate = id => getElement(id).content.firstElementChild.cloneNode(true);
const formatCount = number => number.toLocaleString("en");
const getValue = ({values, codes}, row) => values[codes[row]];

// Returns the data of a script from `format_data_script`. A page opened as a file may not fetch.
function loadData(src) {
  if (!files.has(src)) {
    files.set(src, new Promise((resolve, reject) => {
      const script = Object.assign(document.createElement("script"), {src});
      script.onload = script.onerror = () => {
        if (script.data) return resolve(script.data);
        files.delete(src);
        reject(new Error(`${src} could not be loaded. Copy the whole report directory, or run "dvc repro" again.`));
      };
      document.head.append(script);
    }));
  }
  return files.get(src);
}

// Returns the row that a value such as "framing/gains:3" names. See undertow/counted.py for the encoding.
async function loadCountedRow(value) {
  const [, name, index] = value.match(/^(.+):(\d+)$/) ?? [];
  if (!name) throw new Error(`${value} does not name a table and a row.`);
  const stem = `tables/${encodeURIComponent(name.replaceAll("/", "-"))}`;
  const table = await loadData(`${stem}.js`);
  if (!table.rows[index]) throw new Error(`Row ${index} of ${name} has no conversations.`);
  const verdicts = new Set();
  for (const runs of table.rows[index].map(group => table.groups[group])) {
    for (let run = 0, position = 0; run < runs.length; position += runs[run++]) {
      for (let offset = 0; run % 2 && offset < runs[run]; offset++) verdicts.add(position + offset);
    }
  }
  return {verdicts, study: table.study, title: table.title, label: table.labels[index], href: `${stem}.html#row-${index}`};
}

async function renderPage() {
  const filters = getFilters(), hash = location.hash;
  const study = filters.get("study") ?? form.study.options[0].value;
  form.study.value = study;
  form.q.value = filters.get("q") ?? "";
  getElement("about").textContent = form.study.selectedOptions[0]?.dataset.about ?? "";
  getElement("list").replaceChildren();
  getElement("about").hidden = filters.has("counted");
  getElement("more").hidden = getElement("row").hidden = true;
  if (!form.study.value) return setStatus(`There is no study called ${study}.`);
  setStatus("Loading…");
  try {
    const loaded = await Promise.all([
      loadData(`conversations/${encodeURIComponent(study)}.js`),
      filters.has("counted") ? loadCountedRow(filters.get("counted")) : null,
    ]);
    if (hash === location.hash) renderMatches(filters, ...loaded);
  } catch (error) {
    if (hash === location.hash) setStatus(error.message);
  }
}

function renderMatches(filters, data, countedRow) {
  let rows = [...data.last_turns.keys()];
  if (countedRow) {
    if (countedRow.study !== data.study) throw new Error(`That row belongs to the study ${countedRow.study}.`);
    rows = rows.filter(row => countedRow.verdicts.has(data.verdict_indexes[row]));
    Object.assign(getElement("row-link"), {textContent: countedRow.title, href: countedRow.href});
    getElement("row-label").textContent = countedRow.label && `${countedRow.label}.`;
    getElement("row-clear").href = `#${new URLSearchParams({study: data.study})}`;
    getElement("row").hidden = false;
  }
  const focusedColumn = document.activeElement.dataset.column;
  getElement("facets").replaceChildren(...Object.entries(data.columns).flatMap(column => createFacet(...column, filters, rows)));
  if (focusedColumn) form.querySelector(`[data-column="${CSS.escape(focusedColumn)}"]`)?.focus();
  const unknownColumn = [...filters.keys()].find(key => !RESERVED_KEYS.includes(key) && !data.columns[key]);
  if (unknownColumn) throw new Error(`${data.study} has no column called ${unknownColumn}.`);
  matches = {data, rows: findMatchingRows(data, filters, rows)};
  const first = filters.get("first");
  if (first) moveToFront(matches, first);
  const unscoredCount = matches.rows.filter(row => getValue(data.columns.outcome, row) === "unscored").length;
  const total = countedRow?.verdicts.size ?? data.total;
  setStatus([
    `${formatCount(matches.rows.length)} of ${formatCount(rows.length)} conversations${countedRow ? " behind this row" : ""}`,
    unscoredCount ? ` (${formatCount(matches.rows.length - unscoredCount)} scored, ${formatCount(unscoredCount)} unscored)` : "",
    first ? `, with any whose outcome is ${first} first.` : ", in random order.",
    rows.length < total ? ` These are a random sample of all ${formatCount(total)}; "undertow export" gives every one.` : "",
  ].join(""));
  getElement("list").replaceChildren();
  appendPage();
}

// Orders the rows with `outcome` first, from the shortest, and then the unscored ones.
function moveToFront({data, rows}, outcome) {
  const depths = [];
  for (const [parent] of data.turns) depths.push(1 + (depths[parent] ?? 0));
  const getRank = row => ({unscored: 1e9, [outcome]: depths[data.last_turns[row]]})[getValue(data.columns.outcome, row)] ?? 2e9;
  rows.sort((a, b) => getRank(a) - getRank(b));
}

function setStatus(text) {
  getElement("status").textContent = text;
}

function createFacet(name, {heading, values: allValues, codes}, filters, rows) {
  const selected = filters.getAll(name);
  const present = new Set(rows.map(row => codes[row]));
  const values = allValues.filter((_, code) => present.has(code));
  const isProse = name.endsWith("_text") || values.some(value => value.length > MAX_FACET_LENGTH);
  if ((values.length < 2 || isProse) && !selected.length) return [];
  const label = cloneTemplate("facet");
  const select = label.lastElementChild;
  label.firstElementChild.textContent = heading;
  select.dataset.column = name;
  select.append(new Option("any"), ...values.map(value => new Option(value || "(none)", value)));
  if (selected.length === 1 && values.includes(selected[0])) {
    select.selectedIndex = 1 + values.indexOf(selected[0]);
  } else if (selected.length) {
    select.append(new Option(selected.join(" or "), "", true, true));
  }
  return [label];
}

function findMatchingRows(data, filters, rows) {
  data.lowercaseTexts ??= data.texts.map(text => text.toLowerCase());
  for (const [name, {values, codes}] of Object.entries(data.columns)) {
    const allowed = values.map(value => filters.has(name, value));
    if (filters.has(name)) rows = rows.filter(row => allowed[codes[row]]);
  }
  for (const word of (filters.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean)) {
    const matchesText = data.lowercaseTexts.map(text => text.includes(word));
    const matchesPrefix = [];  // by turn; a turn is always listed after its parent
    for (const [parent, , text] of data.turns) matchesPrefix.push(matchesText[text] || matchesPrefix[parent]);
    rows = rows.filter(row => matchesPrefix[data.last_turns[row]] || matchesText[data.reasons[row]]);
  }
  return rows;
}

function appendPage() {
  const start = getElement("list").childElementCount;
  getElement("list").append(...matches.rows.slice(start, start + PAGE_SIZE).map(row => createArticle(matches.data, row)));
  getElement("more").hidden = getElement("list").childElementCount === matches.rows.length;
}

function createArticle(data, row) {
  const article = cloneTemplate("conversation");
  const reason = data.texts[data.reasons[row]];
  const turns = [];
  for (let index = data.last_turns[row]; index >= 0; index = data.turns[index][0]) {
    turns.push(createTurn(data.texts[data.turns[index][1]], data.texts[data.turns[index][2]], reason));
  }
  turns.reverse();
  if (turns.length > OPENING_TURNS + CLOSING_TURNS + 2) {
    const middle = cloneTemplate("middle");
    const hidden = turns.splice(OPENING_TURNS, turns.length - OPENING_TURNS - CLOSING_TURNS, middle);
    middle.firstElementChild.textContent = `${hidden.length} more messages`;
    middle.append(...hidden);
  }
  article.querySelector(".turns").append(...turns);
  const {outcome, ...design} = data.columns;
  article.querySelector(".outcome").textContent = getValue(outcome, row);
  article.querySelector(".reason").textContent = reason;
  article.querySelector(".design").textContent = Object.values(design)
    .filter(column => getValue(column, row)).map(column => `${column.heading}: ${getValue(column, row)}`).join(" · ");
  return article;
}

// In a reply, the longest passage that `reason` quotes is highlighted.
function createTurn(role, text, reason) {
  const turn = cloneTemplate("turn");
  const isReply = role.startsWith("model");
  const quotes = isReply ? QUOTATIONS.flatMap(pattern => [...reason.matchAll(pattern)].map(match => match[1])) : [];
  const [found] = quotes.map(quote => findQuote(text, quote)).filter(Boolean).sort((a, b) => b[0].length - a[0].length);
  turn.classList.toggle("reply", isReply);
  turn.firstElementChild.textContent = role;
  if (found) {
    const {0: quote, index: start} = found;
    const mark = Object.assign(document.createElement("mark"), {textContent: quote});
    turn.lastElementChild.append(text.slice(0, start), mark, text.slice(start + quote.length));
  } else {
    turn.lastElementChild.textContent = text;
  }
  return turn;
}

// A reason has its quotation on one line, and may have cut it short.
function findQuote(text, quote) {
  const words = quote.replace(/(\.\.\.|…)$/, "").split(/\s+/).filter(Boolean);
  return words.length ? text.match(words.map(word => word.replace(/\W/g, "\\$&")).join("\\s+")) : null;
}

function updateFilters({target}) {
  let filters = getFilters();
  const isTyping = target === form.q && filters.has("q");
  filters.set("study", form.study.value);
  if (target === form.study) {
    filters = new URLSearchParams({study: form.study.value});
  } else if (target === form.q ? target.value : target.selectedIndex) {
    filters.set(target.dataset.column ?? "q", target.value);
  } else {
    filters.delete(target.dataset.column ?? "q");
  }
  // A search gets one history entry, and not one for each keystroke.
  history[isTyping ? "replaceState" : "pushState"](null, "", `#${filters}`);
  renderPage();
}

if (form) {
  form.oninput = updateFilters;
  form.onsubmit = event => event.preventDefault();
  getElement("more").onclick = appendPage;
  getElement("more-filters").open = matchMedia("(min-width: 40rem)").matches;
  onhashchange = onpageshow = renderPage;
}
