// "Which solver for my data?". It holds no cost model: it looks up the answers that `advise` gave
// on a grid (see picker.py), and interpolates the logarithms of their times.

const form = document.getElementById("picker");
const grid = JSON.parse(document.getElementById("picker-grid").textContent);
const AXES = ["rows", "features", "condition"];
const AXIS_LABELS = { rows: "the number of rows", features: "the number of features", condition: "κ" };
// The range of a time is from seconds / lowFactor to seconds * highFactor.
const QUANTITIES = ["seconds", "lowFactor", "highFactor", "regret"];
const MIN_RANGE_RATIO = 1.2; // a narrower range is within the error of the cost model

// "100,000" and "1e5" are numbers. "2,5" is not, because its comma is ambiguous.
function parseNumber(field) {
  const text = field.value.replace(/\s/g, "");
  return Number(/^\d{1,3}(,\d{3})+(\.\d*)?$/.test(text) ? text.replaceAll(",", "") : text);
}

// The one or two grid points around a value, each with its weight.
function findNeighbors(points, value) {
  const above = points.findIndex((point) => point >= value);
  if (points[above] === value) return [{ index: above, weight: 1 }];
  const below = above - 1;
  const weight = Math.log(value / points[below]) / Math.log(points[above] / points[below]);
  return [{ index: below, weight: 1 - weight }, { index: above, weight }];
}

function readCell(index) {
  const [extrapolated, ...numbers] = grid.cells[index];
  const solvers = new Map();
  for (let i = 0; i < numbers.length; i += 1 + QUANTITIES.length) {
    const [name, reason, code, basis] = grid.texts[numbers[i]];
    const logs = QUANTITIES.map((_, offset) => numbers[i + 1 + offset] / 1000);
    solvers.set(name, { name, reason, code, basis, logs });
  }
  return { extrapolated, solvers };
}

// The cells around the query, nearest first.
function findCorners(query) {
  let corners = [{ index: grid.goals.indexOf(query.goal), weight: 1 }];
  for (const axis of AXES) {
    const points = grid.axes[axis];
    corners = corners.flatMap((corner) =>
      findNeighbors(points, query[axis]).map(({ index, weight }) => ({
        index: corner.index * points.length + index,
        weight: corner.weight * weight,
      })),
    );
  }
  corners.sort((a, b) => b.weight - a.weight);
  return corners.map(({ index, weight }) => ({ index, weight, ...readCell(index) }));
}

// Only solvers that are usable in every surrounding cell: the safest, then the rest by time.
function rankSolvers(corners) {
  const usable = [...corners[0].solvers.values()].filter(({ name }) =>
    corners.every((corner) => corner.solvers.has(name)),
  );
  const timed = usable.map((solver) => {
    const quantities = QUANTITIES.map((quantity, index) => {
      const terms = corners.map(({ weight, solvers }) => weight * solvers.get(solver.name).logs[index]);
      return [quantity, 10 ** terms.reduce((sum, term) => sum + term)];
    });
    return { ...solver, ...Object.fromEntries(quantities) };
  });
  const [safest] = timed.toSorted((a, b) => a.regret - b.regret);
  return timed.sort((a, b) => (b === safest) - (a === safest) || a.seconds - b.seconds);
}

// Returns "" if no solver's time depends much on the target.
function describeRanges(solvers) {
  const ranges = solvers
    .filter(({ lowFactor, highFactor }) => lowFactor * highFactor >= MIN_RANGE_RATIO)
    .map(({ name, seconds, lowFactor, highFactor }) =>
      `${name}, ${formatDuration(seconds / lowFactor)} to ${formatDuration(seconds * highFactor)}`);
  if (!ranges.length) return "";
  return `Some times depend on the target, and the pick is the safest over their ranges: ${ranges.join("; ")}.`;
}

function formatDuration(seconds) {
  const units = [["h", 3600], ["min", 60], ["s", 1], ["ms", 1e-3], ["µs", 1e-6]];
  const [unit, size] = units.find(([, size]) => Number((seconds / size).toPrecision(2)) >= 1) ?? units.at(-1);
  return `${Number((seconds / size).toPrecision(2)).toLocaleString("en")} ${unit}`;
}

function buildRecommendation(query) {
  const invalid = AXES.find((axis) => !isValid(axis, query[axis]));
  if (invalid) {
    const kind = invalid === "condition" ? "a number" : "a whole number";
    return { pick: `Enter ${AXIS_LABELS[invalid]} as ${kind} of 1 or more.` };
  }
  const command =
    `gdperf advise --rows ${query.rows} --features ${query.features} ` +
    `--condition ${query.condition} --goal ${query.goal}`;
  for (const axis of AXES) {
    const [low, high] = [grid.axes[axis][0], grid.axes[axis].at(-1)];
    if (query[axis] < low || query[axis] > high) {
      const range = `from ${low.toLocaleString("en")} to ${high.toLocaleString("en")}`;
      return {
        pick: "That is outside the range of this page.",
        reason: `It covers ${AXIS_LABELS[axis]} ${range}. This command answers for any value:`,
        code: command,
      };
    }
  }
  const corners = findCorners(query);
  const solvers = rankSolvers(corners);
  if (!solvers.length) {
    return {
      pick: "No solver is certain to solve that on this machine.",
      reason: "This command gives the reason for each solver:",
      code: command,
    };
  }
  const [best] = solvers;
  // A tolerance in the code may depend on κ, so it is taken from the neighbor with the highest index.
  const upperCorner = corners.reduce((a, b) => (a.index > b.index ? a : b));
  const reasons = [
    `${best.reason[0].toUpperCase()}${best.reason.slice(1)}.`,
    best.basis && `It is ${best.basis}.`,
    describeRanges(solvers),
    corners.length > 1 && "The time is interpolated between nearby grid points.",
  ];
  return {
    pick: `Use ${best.name}: about ${formatDuration(best.seconds)}.`,
    reason: reasons.filter(Boolean).join(" "),
    caveat: corners.some((corner) => corner.extrapolated)
      ? "This is extrapolated: it goes beyond the sizes or the κ that were measured."
      : "",
    code: upperCorner.solvers.get(best.name).code,
    solvers,
  };
}

function isValid(axis, value) {
  return value >= 1 && (axis === "condition" ? Number.isFinite(value) : Number.isInteger(value));
}

function buildElement(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children); // as text, never as markup
  return element;
}

function updatePicker() {
  const query = { goal: new FormData(form).get("goal") };
  for (const axis of AXES) {
    query[axis] = parseNumber(form.elements[axis]);
    form.elements[axis].ariaInvalid = String(!isValid(axis, query[axis]));
  }
  const { pick, reason = "", caveat = "", code = "", solvers = [] } = buildRecommendation(query);
  document.getElementById("pick").textContent = pick;
  document.getElementById("pick-reason").textContent = reason;
  document.getElementById("pick-caveat").textContent = caveat;
  document.getElementById("pick-code").textContent = code;
  const maxSeconds = Math.max(...solvers.map(({ seconds }) => seconds));
  const rows = solvers.map((solver) => {
    const time = formatDuration(solver.seconds);
    const row = buildElement("li", buildElement("span", solver.name), buildElement("span", time));
    row.style.setProperty("--share", `${(100 * solver.seconds) / maxSeconds}%`);
    return row;
  });
  document.getElementById("pick-ranking").replaceChildren(...rows);
}

form.addEventListener("input", updatePicker);
form.addEventListener("submit", (event) => event.preventDefault());
updatePicker();
