"""Draws the plot from performance.md's table: `python docs/plot.py`, with matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).parent
ROW = re.compile(r"^\| (?:1 )?\| `?([\w ]+?)`? \| (\d+) / \d+ / \d+", re.MULTILINE)

names, times = zip(*ROW.findall((HERE / "performance.md").read_text())[:5], strict=True)
plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "mirgen"})
figure, axes = plt.subplots(figsize=(6.5, 2.4), layout="constrained")
bars = axes.barh(names, [*map(int, times)], color=["#999999"] + ["#2f6fb0"] * 4)
axes.bar_label(bars, padding=3)
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
axes.set_xlabel("microseconds for one token's best id, 2880 -> 201088, on an H100")
figure.savefig(HERE / "head.svg", metadata={"Date": None, "Creator": None})
