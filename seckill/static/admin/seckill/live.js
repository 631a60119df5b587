// Polls the live page's data every second, unless the tab is hidden.

const live = document.querySelector("#live");
const stale = document.querySelector("#stale");

async function refreshFigures() {
  const response = await fetch(live.dataset.source, { redirect: "error", signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Error(response.statusText);
  const updated = document.createElement("div");
  updated.innerHTML = await response.text();
  // Replace only changed elements, so that a button keeps its focus and is not replaced during a click.
  [...updated.children].forEach((element, index) => {
    if (!element.isEqualNode(live.children[index])) live.children[index].replaceWith(element);
  });
}

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, 1000));
  if (!document.hidden) stale.hidden = await refreshFigures().then(() => true, () => false);
}
