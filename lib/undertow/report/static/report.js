// Fills in provenance, and hides the numbers of a column that a table's edge cuts through.

function hideClippedNumbers(container) {
  const {rows} = container.querySelector("table");
  const headers = [...rows[0].cells];
  const left = headers[0].getBoundingClientRect().right;
  const right = container.getBoundingClientRect().left + container.clientWidth;
  headers.forEach((header, index) => {
    const box = header.getBoundingClientRect();
    const padding = parseFloat(getComputedStyle(header).paddingLeft);
    const isClipped = index > 0 && (box.left + padding < left || box.right - padding > right + 1);
    if (header.matches(".number, .interval, .p")) {
      for (const row of [...rows].slice(1)) row.cells[index]?.classList.toggle("clipped", isClipped);
    }
  });
}

function watchClipping(container) {
  const update = () => hideClippedNumbers(container);
  container.addEventListener("scroll", update, {passive: true});
  const observer = new ResizeObserver(update);
  for (const element of [container, container.querySelector("table")]) observer.observe(element);
  return update;
}

document.querySelectorAll(".scroll:has(table)").forEach(watchClipping);
if (!document.querySelector(".full-table")) document.body.dataset.ready = "";

const commit = typeof COMMIT === "undefined" ? "Provenance" : COMMIT;
for (const details of typeof PROVENANCE === "undefined" ? [] : document.querySelectorAll(".provenance")) {
  const path = `${details.dataset.path}/`;
  const [, chain] = Object.entries(PROVENANCE.chains).find(([output]) => path.startsWith(`${output}/`)) ?? [];
  const stages = (chain ?? []).map(name => PROVENANCE.stages[name]);
  details.querySelector("summary").textContent = commit.replace(/(?<= \w{7})\w{33,}/, "");
  details.querySelector("pre").textContent = [commit, ...stages].join("\n\n");
}
