"""The plot of `frontier`: a row for each stream, and a column for each share of labels."""

from matplotlib import pyplot, ticker

# Colours that stay apart without red and green, and a shape for each too.
_MARKS = {
    "streamnb": {"color": "#0072b2", "marker": "o", "s": 110},
    "interactions = false": {"edgecolor": "#0072b2", "facecolor": "white", "marker": "o", "s": 50, "linewidth": 1.5},
    "textbook": {"color": "#56b4e9", "marker": "P", "s": 60},
    "Vowpal Wabbit, from Python": {"color": "#d55e00", "marker": "^", "s": 60},
    "Vowpal Wabbit, own reader": {"edgecolor": "#d55e00", "facecolor": "white", "marker": "^", "s": 60},
    "River forest": {"color": "#555555", "marker": "s", "s": 45},
    "Refit LightGBM": {"color": "#009e73", "marker": "D", "s": 45},
}


def plot(points, path):
    """`points` is by share, stream and contender."""
    streams = list(next(iter(points.values())))
    size = 9, 0.9 + 2.1 * len(streams)
    figure, panels = pyplot.subplots(
        len(streams), len(points), figsize=size, sharex="row", sharey="row", squeeze=False, layout="constrained"
    )
    legend = {}
    for stream, row in zip(streams, panels):
        for (share, own), panel in zip(points.items(), row):
            for contender, point in own[stream].items():
                legend[contender] = panel.scatter(*point, **_MARKS[contender], zorder=3)
            panel.set(xscale="log", yscale="log")
            panel.set_title(f"{stream}, {share:.0%} labeled", fontsize=10, loc="left")
            panel.margins(0.08, 0.12)
            panel.grid(color="#e5e5e5")
            panel.spines[["top", "right"]].set_visible(False)
            panel.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            for axis in panel.xaxis, panel.yaxis:
                axis.set_major_formatter("{x:,g}")
                axis.set_minor_formatter(ticker.NullFormatter())
        row[0].set_ylabel("Log loss")
    figure.supxlabel("CPU µs per event. Lower and further left is better", fontsize=10)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    figure.savefig(path, dpi=100)
