// Text from the server reaches the page through textContent only.
const $ = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const number = (n) => n.toLocaleString("en-US");

function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return `${(seconds / 3600).toFixed(1)} h`;
}

addEventListener("keydown", (event) => {
  const search = $("[aria-keyshortcuts='/']");
  if (event.key === "/" && search && !event.target.matches("input:not([type=checkbox]), textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

// A query's URL is shared, so it leaves out the empty fields. What was typed loses the space
// around it. What was not goes on exactly as it came, though a field cannot hold a line break.
for (const form of all("[data-query]")) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const before = new URLSearchParams(location.search);
    const after = new URLSearchParams();
    const oneLine = (text) => text?.replace(/[\r\n]/g, "");
    for (const [name, value] of new FormData(form)) {
      const exact = oneLine(before.get(name)) === oneLine(value) ? before.get(name) : value.trim();
      if (exact) after.set(name, exact);
    }
    location.assign(`${form.action}?${after}`);
  });
}

$("#find-sink")?.addEventListener("input", ({ target }) => {
  const wanted = target.value.trim().toLowerCase();
  const rows = all("[data-sink]");
  for (const row of rows) row.hidden = !row.dataset.sink.toLowerCase().includes(wanted);
  $("#no-sink").hidden = rows.some((row) => !row.hidden);
});

// A replay lasts as long as its retries, and a second click would interrupt it.
for (const button of all("[data-busy]")) {
  const label = button.textContent;
  const show = (busy) => {
    button.textContent = busy ? button.dataset.busy : label;
    for (const other of button.form.querySelectorAll("button")) other.disabled = busy;
  };
  button.form.addEventListener("submit", () => show(true));
  addEventListener("pageshow", () => show(false));
}

// The editor always has a blank row for one more header or field.
$(".edit-page form")?.addEventListener("input", ({ target }) => {
  const row = target.closest(".pair:last-child");
  if (!row) return;
  row.after(row.cloneNode(true));
  for (const input of row.nextElementSibling.children) input.value = "";
});

function watchSelection(tickAll) {
  const boxes = all("#rows [name=id]");
  const update = () => {
    const ticked = boxes.filter((box) => box.checked).length;
    tickAll.checked = ticked === boxes.length;
    tickAll.indeterminate = ticked > 0 && !tickAll.checked;
    $("#ticked").textContent = ticked ? `${ticked} selected` : "";
    for (const button of all("#rows > header button")) button.disabled = ticked === 0;
  };
  tickAll.form.addEventListener("change", ({ target }) => {
    if (target === tickAll) for (const box of boxes) box.checked = tickAll.checked;
    update();
  });
  addEventListener("pageshow", update);
}

async function* jsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

function showProgress(line, seconds) {
  const bar = $("#progress progress");
  if (line.matched) bar.max = line.matched;
  bar.value = line.done;
  const left = line.done && !line.ended ? ` · about ${duration((seconds / line.done) * (bar.max - line.done))} left` : "";
  $("#position").textContent = `${number(line.done)} of ${number(bar.max)}${left}`;
  for (const figure of all("[data-count]")) figure.textContent = number(line[figure.dataset.count] ?? 0);
  Object.assign($("#last-error"), { hidden: !line.last_error, textContent: `Last error: ${line.last_error}` });
}

function outcomeOf(line) {
  if (line.error) return ["bad", `The run ended early. ${line.error}`];
  if (line.stopped === "sink_down") return ["bad", "Stopped early: the sink is still down. The rest stay in the queue."];
  if (line.stopped) return ["warn", "Stopped. The rest stay in the queue."];
  if (line.failed) return ["warn", "Finished, but some failed again."];
  if (line.skipped) return ["warn", "Finished, but some were skipped."];
  return ["good", "Finished."];
}

// follow starts the run, shows its progress, and returns a tone and a text for how it ended.
async function follow(form, body) {
  const connection = new AbortController();
  const hangUp = () => connection.abort();
  let run = "";
  addEventListener("pagehide", hangUp);
  $("#stop").addEventListener("click", (event) => {
    if (event.detail > 1) return; // the second half of a double click on the button that was here
    fetch("stop", { method: "POST", body: new URLSearchParams({ run }) })
      .then((response) => response.json())
      .then((found) => found || hangUp(), hangUp);
  });

  try {
    const response = await fetch(form.action, { method: "POST", body, signal: connection.signal });
    if (!response.ok) {
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      return ["bad", page.querySelector("[role=alert]")?.textContent ?? `The server answered ${response.status}.`];
    }
    const began = performance.now();
    for await (const line of jsonLines(response)) {
      run = line.run;
      showProgress(line, (performance.now() - began) / 1000);
      if (line.ended) return outcomeOf(line);
    }
  } catch {
    // A connection that broke is told of below, as is one that closed early.
  }
  const how = connection.signal.aborted ? "Stopped." : "The connection was lost, which stops the run.";
  return ["warn", `${how} It may have got a little further than these figures say.`];
}

function offerRun(form) {
  const estimate = () => {
    const rate = form.rate.valueAsNumber;
    $("#estimate").textContent =
      rate > 0 ? `Takes about ${duration($("#progress progress").max / rate)}. For no limit, enter 0.` : "As fast as the sink goes.";
  };
  if (form.rate) {
    form.rate.addEventListener("input", estimate);
    estimate();
    const chooseRoute = () => {
      $("#pace").hidden = $("#pace").disabled = form.async.checked;
      for (const figure of all("[data-async]")) figure.hidden = figure.dataset.async !== String(form.async.checked);
    };
    form.async.addEventListener("change", chooseRoute);
    addEventListener("pageshow", chooseRoute);
  }
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const body = new URLSearchParams(new FormData(form));
    for (const part of all("#start, #back, #choices")) part.hidden = true;
    for (const part of all("#stop, #progress")) part.hidden = false;
    $("#stop").focus();

    const [tone, text] = await follow(form, body);
    Object.assign($("#outcome"), { className: `banner ${tone}`, textContent: text });
    for (const part of all("#stop, #stay")) part.hidden = true;
    Object.assign($("#back"), { hidden: false, textContent: "Back to the items" }).focus();
  });
  $("#start").disabled = false;
}

if ($("#tick-all")) watchSelection($("#tick-all"));
if ($("#run")) offerRun($("#run"));
