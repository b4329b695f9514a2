// Follows the Airflow UI around this frame. It runs before the first paint, so that the wrong theme never flashes.
const around = window.parent.document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");

function followTheme() {
  const chosen = window.parent === window ? localStorage.getItem("theme") : around.style.colorScheme;
  document.documentElement.dataset.theme = ["light", "dark"].includes(chosen) ? chosen : system.matches ? "dark" : "light";
}

followTheme();
system.addEventListener("change", followTheme);
new MutationObserver(followTheme).observe(around, { attributeFilter: ["class", "style"] });

// Airflow's URL says what the frame shows, and the frame adds nothing to the history itself. So Back, a reload, the menu
// entry and a task's link all work, whether or not this version of Airflow mirrors the frame's URL into its own.
let isLeaving = false;

function viewIn(search) {
  const query = new URLSearchParams(search);
  return String(new URLSearchParams([...query].filter(([name, value]) => value && ["connection", "index"].includes(name))));
}

// Airflow changes its URL at once, but on a busy machine it removes this frame much later.
function hasParentLeft() {
  return !/\/plugin\/ariadne(\/|$)/.test(window.parent.location.pathname);
}

// Airflow answers a frame's load by going to the frame's URL, which would undo the user's click.
function hideLateLoad(event) {
  if (event.target === window.frameElement && hasParentLeft()) event.stopPropagation();
}

function followUrl() {
  const wanted = viewIn(window.parent.location.search);
  if (isLeaving || hasParentLeft() || wanted === viewIn(location.search)) return;
  isLeaving = true;
  location.replace(wanted ? `./?${wanted}` : "./");
}

if (window.parent !== window) {
  const outerDocument = window.parent.document;
  outerDocument.addEventListener("load", hideLateLoad, true);
  addEventListener("pagehide", () => outerDocument.removeEventListener("load", hideLateLoad, true));
  followUrl();
  setInterval(followUrl, 100); // Airflow's router changes the URL with no event.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (hasParentLeft()) return;
    const { history, location: outer } = window.parent;
    if (viewIn(link.search) !== viewIn(outer.search)) history.pushState(history.state, "", outer.pathname + link.search);
    followUrl();
  });
}
