"""How results show themselves in a notebook."""

from html import escape

_STYLE = "width: 100%; border: 1px solid #8884; box-sizing: border-box; resize: vertical"
# A notebook is saved with its output, so a larger page would make it slow to open.
LARGEST_PAGE = 2_000_000


def text(content: object) -> str:
    return f'<pre style="white-space: pre-wrap">{escape(str(content))}</pre>'


def timeline(page: str, ranks: int) -> str:
    """A timeline's page, under the text of its report."""
    if len(page) > LARGEST_PAGE:
        return text("The timeline is too large to show here. `save_timeline` writes it to a file.")
    # The findings are in the text, so the side panel appears only for an operation's story.
    style = (
        "#findings, header { display: none } aside:not(:has(#story *)) { display: none }"
        'body:not(:has(#story *)) { grid-template: "nav" auto "main" minmax(0, 1fr) "footer" auto'
        " / minmax(0, 1fr) }"
    )
    page = page.replace("</style>", style + "</style>", 1)
    height = min(170 + 70 * ranks, 640)
    return (
        f'<iframe title="Timeline" sandbox="allow-scripts" style="{_STYLE}; height: {height}px" '
        f'srcdoc="{escape(page)}"></iframe>'
    )


def plots(page: str) -> str:
    """A page that has no scripts, at its full height."""
    fit = (
        "this.style.height = (this.contentDocument.documentElement.offsetHeight || 600) + 4 + 'px'"
    )
    return (
        f'<iframe title="Plots" sandbox="allow-same-origin" style="{_STYLE}; height: 600px" '
        f'onload="{fit}" srcdoc="{escape(page)}"></iframe>'
    )
