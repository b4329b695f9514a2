// Fills in the slow parts of the page. The server renders and escapes all HTML.
const newestRequest = new WeakMap();

async function fill(element, url, options) {
  const request = fetch(url, options);
  newestRequest.set(element, request);
  element.ariaBusy = "true";
  const reply = await request.catch(() => null);
  const html = reply?.headers.get("content-type")?.startsWith("text/html") && (await reply.text());
  if (newestRequest.get(element) !== request) return;
  element.ariaBusy = "false";
  if (html) element.innerHTML = html;
  else element.textContent = "Airflow's API server gave no answer. See its log, and reload.";
  await fillParts(element);
}

// One at a time within a connection, so that a page of many indexes doesn't crowd the API server with listings.
async function fillParts(parent) {
  for (const element of parent.querySelectorAll("[data-part]")) await fill(element, element.dataset.part);
}

const form = document.querySelector("form");
const answer = form?.nextElementSibling;
const hint = answer?.innerHTML;

// An answer, or one that is on its way, is for the key that was there before.
form?.addEventListener("input", () => {
  newestRequest.delete(answer);
  answer.ariaBusy = "false";
  answer.innerHTML = hint;
  form.elements.value.placeholder = form.elements.column.selectedOptions[0].dataset.prompt;
});

form?.addEventListener("submit", (event) => {
  event.preventDefault();
  const body = JSON.stringify(Object.fromEntries(new FormData(form)));
  fill(answer, form.action, { method: "POST", headers: { "Content-Type": "application/json" }, body });
});

// Connections load side by side, so that a store that hangs holds up no other.
document.querySelectorAll("section").forEach(fillParts);
