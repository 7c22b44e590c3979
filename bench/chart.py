"""The charts of docs/performance.md, as SVG."""

from html import escape
from math import ceil, floor, log10

LEFT, TOP, UNIT, ROW, BAR = 150, 56, 130, 44, 16
COLOURS = ("#2f6db5", "#e08a2e")


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, across: float, down: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{across:.0f}" height="{down:.0f}" fill="{colour}"/>'


def page(width: int, height: int, left: int, title: str, series: list[str], parts: list[str]) -> str:
    heading = [box(0, 0, width, height, "white"), text(left, 20, title)]
    for index, (name, colour) in enumerate(zip(series, COLOURS, strict=True)):
        heading += [box(left + 90 * index, 30, 12, 12, colour), text(left + 90 * index + 17, 41, name)]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="13">', *heading, *parts, "</svg>\n"])


def draw(ratios: dict[str, list[float]]) -> str:
    """A bar for each model's prompt and generation speed, as multiples of llama.cpp's."""
    most = int(max(max(pair) for pair in ratios.values())) + 1
    bottom, parts = TOP + len(ratios) * ROW, []
    for tick in range(most + 1):
        parts.append(box(LEFT + tick * UNIT, TOP - 6, 1, bottom - TOP + 4, "#444" if tick == 1 else "#ddd"))
        parts.append(text(LEFT + tick * UNIT, bottom + 16, "llama.cpp" if tick == 1 else str(tick), "middle"))
    for row, (model, pair) in enumerate(ratios.items()):
        parts.append(text(LEFT - 8, TOP + row * ROW + BAR + 4, model, "end"))
        for index, (ratio, colour) in enumerate(zip(pair, COLOURS, strict=True)):
            y = TOP + row * ROW + index * (BAR + 1)
            parts += [box(LEFT, y, ratio * UNIT, BAR, colour), text(LEFT + ratio * UNIT + 5, y + 13, f"{ratio:.2f}")]
    title = "frit's speed as a multiple of llama.cpp's"
    return page(LEFT + most * UNIT + 40, bottom + 30, LEFT, title, ["prompt", "generation"], parts)


def plot(title: str, series: dict[str, list[tuple[str, float, float]]]) -> str:
    """Two lines through labelled points of megabytes and error, the error on a logarithmic axis."""
    _, sizes, errors = zip(*(point for points in series.values() for point in points), strict=True)
    least, most = floor(min(sizes) / 10) * 10, ceil(max(sizes) / 10) * 10
    low, high = log10(min(errors) / 1.5), log10(max(errors) * 1.5)
    left, width, height, parts = 60, 540, 320, []

    def place(size: float, error: float) -> tuple[float, float]:
        return left + width * (size - least) / (most - least), TOP + height * (high - log10(error)) / (high - low)

    for size in range(least, most + 1, 10 * ceil((most - least) / 100)):
        x, _ = place(size, 1)
        parts += [box(x, TOP, 1, height, "#ddd"), text(x, TOP + height + 16, f"{size} MB", "middle")]
    for tick in (step * 10.0**power for power in range(floor(low), ceil(high)) for step in (1, 2, 5)):
        if low <= log10(tick) <= high:
            _, y = place(least, tick)
            parts += [box(left, y, width, 1, "#ddd"), text(left - 6, y + 4, f"{tick:g}", "end")]
    for points, colour in zip(series.values(), COLOURS, strict=True):
        marks = sorted((*place(size, error), label) for label, size, error in points)
        path = " ".join(f"{x:.0f},{y:.0f}" for x, y, _ in marks)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [box(x - 3, y - 3, 7, 7, colour) + text(x + 7, y - 4, label) for x, y, label in marks]
    return page(left + width + 60, TOP + height + 30, left, title, list(series), parts)
