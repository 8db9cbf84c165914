// Search, sort and save a table's rows. Only those in view are in the document, so 10,000 are as quick as 10.
for (const figure of document.querySelectorAll(".finder")) {
  const { header, formats, rows, order } = JSON.parse(figure.querySelector("script").textContent);
  const [search, sort, body, status, more] = ["input", "select", "tbody", "[role=status]", ".more"].map(one => figure.querySelector(one));
  const plain = text => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const names = new Map(rows.map(row => [row, plain(row[0])]));
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  const writers = formats.map(options => new Intl.NumberFormat("en", options));
  const first = body.rows.length;
  let found = rows, shown = first;

  function draw() {
    body.replaceChildren(...found.slice(0, shown).map(row => {
      const line = document.createElement("tr");
      row.forEach((value, n) => {
        const cell = line.insertCell();
        cell.className = n ? "number" : "words";
        cell.dataset.name = header[n];
        const text = value === null ? "–" : n ? writers[n].format(value).replace("-", "−") : value;
        cell.appendChild(document.createElement("bdi")).textContent = text;
      });
      return line;
    }));
    status.textContent = found.length ? `${body.rows.length} of ${found.length.toLocaleString("en")}` : "No name matches.";
    more.hidden = shown >= found.length;
  }

  function find() {
    const [column, sign] = sort.value.split(",").map(Number), wanted = plain(search.value.trim());
    const compare = (a, b) => column ? (a === null) - (b === null) || sign * (a - b) : sign * byName(a, b);
    const isExact = row => names.get(row) === wanted;
    found = rows.filter(row => names.get(row).includes(wanted));
    found.sort((a, b) => isExact(b) - isExact(a) || compare(a[column], b[column]));
    shown = first;
    figure.querySelectorAll("th").forEach((cell, n) => cell.setAttribute("aria-sort", n !== column ? "none" : sign > 0 ? "ascending" : "descending"));
    draw();
  }

  // A spreadsheet would run text that starts like a formula.
  const quoted = value => typeof value !== "string" ? value ?? "" : `"${value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;

  figure.querySelector(".save").onclick = () => {
    const text = "\ufeff" + [header, ...found].map(row => row.map(quoted).join(",") + "\r\n").join("");
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: figure.dataset.file }).click();
  };
  figure.querySelectorAll("th").forEach((cell, n) => cell.onclick = () => {
    sort.value = `${n},${sort.value === `${n},-1` || (!n && sort.value !== "0,1") ? 1 : -1}`;
    find();
  });
  more.onclick = () => { shown += 100; draw(); };
  search.oninput = sort.onchange = find;
  sort.value = order;
  figure.querySelector(".controls").hidden = false;
  find();
}
