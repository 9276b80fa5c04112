// Makes a table's own page sortable and searchable, and scrolls to the row in the URL's fragment.

const PAGE_LENGTH = 50;

function getSortKey(text, purpose) {
  if (purpose === "display" || purpose === "filter") return text;
  return text ? parseFloat(text.replace("−", "-").replace("∞", "Infinity")) : "";
}

async function initializeTable(table) {
  const rows = [...table.tBodies[0].rows];
  let container = table.parentElement;
  let dataTable = null;
  if (typeof DATATABLES !== "undefined") {
    const module = URL.createObjectURL(new Blob([DATATABLES], {type: "text/javascript"}));
    const DataTable = (await import(module)).default;
    dataTable = new DataTable(table, {
      order: [],
      autoWidth: false,
      pageLength: PAGE_LENGTH,
      lengthMenu: [PAGE_LENGTH, 200, {label: "All", value: -1}],
      columnDefs: [{targets: [".number", ".interval", ".p"], type: "num", render: getSortKey}],
      layout: rows.length > PAGE_LENGTH ? {} : {topStart: null, bottomStart: null, bottomEnd: null},
    });
    container = table.parentElement;
  }
  container.classList.add("scroll");
  const updateClipping = watchClipping(container);
  dataTable?.on("draw", updateClipping);

  function showLinkedRow() {
    const index = rows.findIndex(row => `#${row.id}` === location.hash);
    rows.forEach((row, other) => row.classList.toggle("linked-row", other === index));
    if (index < 0) return;
    dataTable?.search("").order([]).draw().page(Math.floor(index / Math.abs(dataTable.page.len())) * (dataTable.page.len() > 0)).draw("page");
    rows[index].scrollIntoView({block: "center", inline: "start"});
    const cited = [...rows[index].querySelectorAll(".cited")].map(cell => cell.getBoundingClientRect());
    if (cited.at(-1)?.right > container.getBoundingClientRect().left + container.clientWidth) {
      container.scrollLeft += cited[0].left - rows[index].cells[0].getBoundingClientRect().right;
    }
  }
  addEventListener("hashchange", showLinkedRow);
  showLinkedRow();
  document.body.dataset.ready = "";
}

initializeTable(document.querySelector(".full-table table"));
