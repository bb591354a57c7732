"""Running the Python examples of a Markdown page."""

import io
import re
from contextlib import redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parents[1]
_EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?P<output>```text\n.*?^```\n)?", re.DOTALL | re.MULTILINE
)


def run_page(page):
    """Run the examples from top to bottom. Returns the page with the text block right under each renewed."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}

    def run(example):
        lines_above = "\n" * text.count("\n", 0, example.start("code"))  # so that a traceback gives the line
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(lines_above + example["code"], page, "exec"), namespace)
        output = f"```text\n{printed.getvalue()}```\n" if example["output"] else ""
        return f"```python\n{example['code']}```\n{output}"

    renewed = _EXAMPLE.sub(run, text)
    plt.close("all")
    return renewed
