// Enlarging and saving charts, highlighting the current heading in the contents, and printing.
// Without this script the page is still complete; only the buttons are hidden.

const PNG_WIDTH = 2200; // pixels: sharp on a projector

const dialog = document.getElementById("enlarged");

function enlargeChart(figure) {
  const original = figure.querySelector("img.wide");
  const copy = dialog.querySelector("img");
  copy.src = original.src;
  copy.alt = original.alt;
  copy.style.setProperty("--aspect", original.naturalWidth / original.naturalHeight);
  dialog.dataset.name = figure.dataset.name;
  dialog.showModal();
}

function downloadBlob(blob, fileName) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = fileName;
  link.click();
}

async function saveSvg(container) {
  const response = await fetch(container.querySelector("img.wide").src); // a data: URL
  downloadBlob(await response.blob(), `${container.dataset.name}.svg`);
}

function savePng(container) {
  const image = container.querySelector("img.wide");
  const canvas = document.createElement("canvas");
  canvas.width = PNG_WIDTH;
  canvas.height = Math.round((PNG_WIDTH * image.naturalHeight) / image.naturalWidth);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((blob) => downloadBlob(blob, `${container.dataset.name}.png`));
}

const actions = { enlarge: enlargeChart, svg: saveSvg, png: savePng };

document.addEventListener("click", (event) => {
  const container = event.target.closest("[data-name]");
  if (event.target.matches("[data-action]")) {
    actions[event.target.dataset.action](container);
  } else if (event.target.matches("figure img")) {
    enlargeChart(container);
  } else if (event.target.matches('a[href="#measurements"]')) {
    event.preventDefault();
    document.getElementById("measurements").click();
  }
});

const contents = document.getElementById("contents");
const entries = [...contents.querySelectorAll('a[href^="#"]')];

function highlightCurrentHeading() {
  const isReached = (entry) =>
    document.getElementById(entry.getAttribute("href").slice(1)).getBoundingClientRect().top <
    innerHeight / 3;
  const current = entries.findLast(isReached);
  if (current?.ariaCurrent) return;
  contents.scrollTop = (current?.offsetTop ?? 0) - contents.clientHeight / 2; // if the list overflows
  for (const entry of entries) {
    entry.ariaCurrent = entry === current ? "location" : null;
  }
}

addEventListener("scroll", highlightCurrentHeading, { passive: true });

// Expand collapsed tables while printing.
addEventListener("beforeprint", () => {
  const collapsed = document.querySelectorAll("details:not([open])");
  collapsed.forEach((table) => (table.open = true));
  const collapseTables = () => collapsed.forEach((table) => (table.open = false));
  addEventListener("afterprint", collapseTables, { once: true });
});

document.body.classList.add("scripted");
