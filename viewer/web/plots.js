// Plotly, in the page's colours. It loads after the figures are shown, as it is by far the largest part of the page.

const SERIES = ["#5b9dff", "#3ddc97", "#f78c3b", "#c792ff", "#ff5c7a", "#ffc53d", "#4dd8e6", "#939eae"];
const LONGEST_NAME = 24;

let plotlyLoaded;
function loadPlotly() {
  return (plotlyLoaded ??= new Promise((onload, fail) => {
    const onerror = () => fail(new Error("The plots could not be loaded."));
    setTimeout(
      () => (embedded ? onload() : document.head.append(el("script", { src: "plotly.js", onload, onerror }))),
      50,
    );
  }));
}

/** Plotly reads tags and entities in text. */
function plotName(name) {
  const short = name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME - 1)}…` : name;
  return short.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** An axis with a name at each of 0, 1, ... Names as values would be merged if alike, or be read as numbers. */
const namedAxis = (names) => ({
  tickvals: names.map((_, index) => index),
  ticktext: names.map(plotName),
  showgrid: false,
});
const titled = (text) => ({ title: { text, standoff: 8, font: { size: 12 } } });
const PERCENT_AXIS = { range: [0, 102], ticksuffix: "%" };

/** Without traces, the element shows `otherwise` instead. */
async function plot(element, traces, { xaxis, yaxis, ...layout }, otherwise) {
  if (!traces.length) {
    if (element.data) Plotly.purge(element);
    return fill(element, empty(otherwise));
  }
  await loadPlotly();
  if (!element.isConnected) return;
  if (!element.data) fill(element);
  const axis = {
    gridcolor: "#232a35",
    zeroline: false,
    ticks: "",
    ticklabelstandoff: 6,
    automargin: true,
    fixedrange: true,
  };
  await Plotly.react(
    element,
    traces,
    {
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      colorway: SERIES,
      font: { color: "#939eae", size: 12, family: getComputedStyle(element).fontFamily },
      margin: { l: 40, r: 8, t: 8, b: 24 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      hoverlabel: { bgcolor: "#212833", bordercolor: "#3a4556", font: { color: "#e6eaf0" }, namelength: -1 },
      barcornerradius: 2,
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, ...yaxis },
      ...layout,
    },
    { displayModeBar: false, responsive: true },
  );
}

/** Lets go of the plots that are about to leave the page. */
function dropPlots() {
  for (const element of document.querySelectorAll(".js-plotly-plot")) Plotly.purge(element);
}
