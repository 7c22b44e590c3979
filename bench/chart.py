"""The bar chart of docs/performance.md."""

from html import escape

LEFT, TOP, UNIT, ROW, BAR = 150, 56, 130, 44, 16
SERIES = (("prompt", "#2f6db5"), ("generation", "#e08a2e"))


def draw(ratios: dict[str, list[float]]) -> str:
    """An SVG with a bar for each model's prompt and generation speed, as multiples of llama.cpp's."""
    most = int(max(max(pair) for pair in ratios.values())) + 1
    width, bottom = LEFT + most * UNIT + 40, TOP + len(ratios) * ROW

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'

    def box(x: float, y: float, across: float, down: float, colour: str) -> str:
        return f'<rect x="{x:.0f}" y="{y:.0f}" width="{across:.0f}" height="{down:.0f}" fill="{colour}"/>'

    parts = [box(0, 0, width, bottom + 30, "white"), text(LEFT, 20, "frit's speed as a multiple of llama.cpp's")]
    for tick in range(most + 1):
        parts.append(box(LEFT + tick * UNIT, TOP - 6, 1, bottom - TOP + 4, "#444" if tick == 1 else "#ddd"))
        parts.append(text(LEFT + tick * UNIT, bottom + 16, "llama.cpp" if tick == 1 else str(tick), "middle"))
    for index, (name, colour) in enumerate(SERIES):
        parts += [box(LEFT + 90 * index, 30, 12, 12, colour), text(LEFT + 90 * index + 17, 41, name)]
    for row, (model, pair) in enumerate(ratios.items()):
        parts.append(text(LEFT - 8, TOP + row * ROW + BAR + 4, model, "end"))
        for index, (ratio, (_, colour)) in enumerate(zip(pair, SERIES, strict=True)):
            y = TOP + row * ROW + index * (BAR + 1)
            parts += [box(LEFT, y, ratio * UNIT, BAR, colour), text(LEFT + ratio * UNIT + 5, y + 13, f"{ratio:.2f}")]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 30}"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])
