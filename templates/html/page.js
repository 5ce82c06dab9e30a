"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const PAGE = 50;
// Each verdict has a sign of its own, so that colour is never needed.
const SIGNS = { passed: "✓", skipped: "s", deselected: "d", xfailed: "x", xpassed: "X", flaky: "~", failed: "F", crashed: "C", timed_out: "T", poisoned: "P", not_run: "?", left_out: "·" };
const byId = (id) => document.getElementById(id);
const words = (verdict) => verdict.replace("_", " ");

/** Text only ever becomes a text node. */
function element(tag, children = [], properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...[children].flat().filter((child) => child !== null && child !== ""));
  return node;
}

function table(headings, lines) {
  const heading = element("tr", headings.map((text) => element("th", text, { scope: "col" })));
  return element("table", [heading, ...lines.map((cells) => element("tr", cells.map((cell) => element("td", cell))))]);
}

function decode(base64) {
  const bytes = Uint8Array.fromBase64?.(base64) ?? Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
  return new (data.narrow ? Uint16Array : Uint32Array)(bytes.buffer);
}

for (const suite of data.suites) {
  suite.cells = [];
  for (const column of suite.columns) suite.cells[column.row] = decode(column.cells);
}
// For each result number, one bit for its verdict. Number 0 is a cell without a result.
const bits = Uint16Array.from([null, ...data.results], (result) => (result ? 1 << data.verdicts.indexOf(result[0]) : 0));
const bitsOf = (verdicts) => verdicts.reduce((all, verdict) => all | (1 << data.verdicts.indexOf(verdict)), 0);
const URGENT = bitsOf(["xpassed", "flaky", "failed", "crashed", "timed_out", "poisoned", "not_run"]);
const LEFT_OUT = bitsOf(["left_out"]);

const state = { rows: [], tests: [], page: 0 };

function filter() {
  const [name, value] = JSON.parse(byId("fact").value || "[]");
  state.rows = [...data.rows.keys()].filter((row) => !name || data.rows[row].facts[name] === value);
  const text = byId("search").value.toLowerCase();
  const verdict = byId("verdict").value;
  const wanted = bitsOf([verdict]);
  const [urgent, others] = [[], []];
  for (const suite of data.suites) {
    const seen = new Uint16Array(suite.tests.length);
    for (const cells of state.rows.map((row) => suite.cells[row]).filter(Boolean)) {
      for (let test = 0; test < cells.length; test++) seen[test] |= bits[cells[test]];
    }
    seen.forEach((all, test) => {
      const telling = all & ~LEFT_OUT;
      const fits = verdict === "differs" ? telling & (telling - 1) : verdict ? all & wanted : all;
      if (fits && (!text || suite.tests[test].toLowerCase().includes(text))) (all & URGENT ? urgent : others).push([suite, test]);
    });
  }
  state.tests = urgent.concat(others);
  show(0);
}

function show(page) {
  state.page = page;
  const shown = state.tests.slice(page * PAGE, (page + 1) * PAGE);
  const headings = ["Test", ...state.rows.map((row) => data.rows[row].id)];
  const lines = shown.map(([suite, test]) => {
    const name = (data.suites.length > 1 ? `${suite.name}: ` : "") + suite.tests[test];
    return element("tr", [element("th", name, { scope: "row" }), ...state.rows.map((row) => cell(name, row, suite.cells[row]?.[test]))]);
  });
  const heading = element("tr", headings.map((text) => element("th", element("span", text), { scope: "col" })));
  byId("grid").replaceChildren(element("thead", heading), element("tbody", lines));
  byId("grid").querySelector("td")?.setAttribute("tabindex", 0);
  const range = shown.length ? `${page * PAGE + 1} to ${page * PAGE + shown.length} of ` : "";
  byId("count").value = `${range}${state.tests.length.toLocaleString("en")} tests, on ${state.rows.length} rows`;
  byId("previous").disabled = page === 0;
  byId("next").disabled = (page + 1) * PAGE >= state.tests.length;
}

function cell(name, row, number) {
  const [verdict, reason, location, details] = data.results[number - 1] ?? ["absent", "this row does not have the test"];
  const node = element("td", SIGNS[verdict] ?? "", { className: verdict, tabIndex: -1, ariaLabel: words(verdict) });
  node.onfocus = () =>
    byId("details").replaceChildren(
      element("div", [element("code", name), ` on ${data.rows[row].id} ${data.rows[row].hardware && `(${data.rows[row].hardware})`}`]),
      element("div", [element("strong", words(verdict)), reason && `: ${reason}`, location ? ` at ${location}` : null]),
      element("pre", details ?? ""),
    );
  return node;
}

byId("grid").onkeydown = (event) => {
  const [down, right] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
  const next = byId("grid").rows[event.target.parentElement.rowIndex + down]?.cells[event.target.cellIndex + right];
  if (next?.tagName !== "TD") return;
  event.preventDefault();
  byId("grid").querySelector("[tabindex='0']").tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
};

function fillFilters() {
  byId("verdict").append(...data.verdicts.map((verdict) => element("option", words(verdict), { value: verdict })));
  byId("legend").append(...data.verdicts.map((verdict) => element("span", `${SIGNS[verdict]} ${words(verdict)}`, { className: verdict })));
  for (const name of [...new Set(data.rows.flatMap((row) => Object.keys(row.facts)))].sort()) {
    const values = new Set(data.rows.map((row) => row.facts[name]));
    const options = [...values].filter(Boolean).sort().map((value) => element("option", `${name} is ${value}`, { value: JSON.stringify([name, value]) }));
    if (values.size > 1) byId("fact").append(...options);
  }
  for (const id of ["search", "verdict", "fact"]) byId(id).oninput = filter;
  byId("previous").onclick = () => show(state.page - 1);
  byId("next").onclick = () => show(state.page + 1);
}

function fillSections() {
  const few = ({ shown, more }) => shown.join(", ") + (more ? ` and ${more} more` : "");
  const problems = [...data.problems, ...data.rows.flatMap((row) => row.problems.map((problem) => `${row.id}: ${problem}`))];
  if (!data.planned) problems.push("There is no plan, so gpumatrix cannot know whether a row is missing.");
  if (data.budget) problems.push(data.budget);
  problems.push(...data.misses.map(({ row, message }) => `${row}: ${message}`));
  byId("problems").append(...problems.map((problem) => element("li", problem)));
  byId("rows").append(table(["Row", "Hardware", "Results", "Notes"], data.rows.map((row) => [row.id, row.hardware, row.counts, row.notes])));
  byId("findings").append(element("p", data.audit.title));
  for (const { title, findings } of data.audit.kinds) {
    const lines = findings.shown.map((finding) => [finding.location, finding.reason, few(finding.tests), finding.evidence, finding.next_step]);
    byId("findings").append(element("h3", `${title} (${findings.total})`), table(["Where", "Reason", "Tests", "Evidence", "Next step"], lines));
  }
  const present = data.verdicts.filter((verdict) => data.trends.some((trend) => trend.counts[verdict]));
  const most = (verdict) => Math.max(...data.trends.map((trend) => trend.counts[verdict]));
  const bar = (count, verdict) => [element("meter", [], { max: most(verdict), value: count }), ` ${count.toLocaleString("en")}`];
  byId("trends").append(table(["Run", ...present.map(words)], data.trends.map(({ run, counts }) => [run, ...present.map((verdict) => bar(counts[verdict], verdict))])));
}

fillFilters();
fillSections();
filter();
