"""The charts' colours as CSS, so that the page and its drawn charts turn dark together."""

from cutline.charts import theme

_NAMES = {theme.INK: "ink", theme.MUTED: "muted", theme.GUIDE: "guide", theme.GRID: "grid"}


def themed(colour: str) -> str:
    """One of the theme's colours, as a CSS value that follows the page's theme."""
    return f"var({_variable(colour)})"


def colour_rules() -> str:
    """A style sheet overrides the attributes by which Vega paints, so no chart has to be drawn again."""
    values = [f"{_variable(light)}: light-dark({light}, {dark});" for light, dark in theme.ON_DARK.items()]
    painted = [
        f'.chart [{paint}="{colour}"] {{ {paint}: {themed(colour)}; }}'
        for colour in theme.ON_DARK
        for paint in ("fill", "stroke")
    ]
    return "\n".join([f":root {{ --font: {theme.FONT}; {' '.join(values)} }}", *painted])


def _variable(colour: str) -> str:
    return "--" + _NAMES.get(colour, f"colour-{colour[1:]}")
