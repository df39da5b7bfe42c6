"""Opens a report file in Chromium, and records all errors and requests."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

TIMEOUT_MS = 120_000

_DECODE_COUNTER_SCRIPT = """
window.decodings = 0;
window.DecompressionStream = class extends DecompressionStream {
  constructor(format) { super(format); window.decodings++; }
};
"""


@contextmanager
def open_browser():
    """Yield a Chromium browser, or None if Chromium is not on PATH."""
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        yield None
        return
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--enable-unsafe-swiftshader"])


class PageDriver:
    def __init__(self, browser, path, init_script="", **state):
        self.page = browser.new_page(viewport={"width": 1366, "height": 768})
        self.page.set_default_timeout(TIMEOUT_MS)
        self.page.add_init_script(_DECODE_COUNTER_SCRIPT + init_script)
        self.requested_files, self._errors = [], []
        self.page.on("console", lambda message: message.type == "error" and self._errors.append(message.text))
        self.page.on("pageerror", lambda error: self._errors.append(str(error)))
        self.page.on("request", self._record_request)
        self.page.goto(f"{path.as_uri()}#{urlencode(state)}")
        self.wait_until_idle()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.page.context.close()

    def _record_request(self, request):
        if request.url.startswith("file:"):
            self.requested_files.append(request.url.partition("#")[0].rpartition("/")[2])
        elif not request.url.startswith(("blob:", "data:")):
            self._errors.append(f"requested {request.url}")

    def pop_errors(self):
        page_errors = (
            [self.page.inner_text("#error-message")] if self.page.is_visible("#error-message") else []
        )
        injection_errors = ["an injected script was executed"] * self.page.evaluate("window.ran ?? 0")
        errors = self._errors + page_errors + injection_errors
        self._errors = []
        return errors

    def wait_until_idle(self):
        self.page.evaluate("new Promise((resolve) => setTimeout(resolve, 20))")
        self.page.wait_for_selector("body[aria-busy=false]")

    def repeat_until(self, action, until, max_attempts=40):
        """Call `action(attempt)` until `until()` is true, at most `max_attempts` times.

        Waits for animation frames instead of a fixed time, because the camera updates once per frame.
        """
        for attempt in range(1, max_attempts + 1):
            action(attempt)
            for _ in range(4):
                self.page.evaluate("new Promise(requestAnimationFrame)")
            if until():
                return
        raise AssertionError(f"The condition is still false after {max_attempts} attempts.")

    def set_url_state(self, **state):
        self.page.evaluate("(hash) => { location.hash = hash; }", urlencode(state))
        self.wait_until_idle()

    def select_options(self, **values):
        for name, value in values.items():
            self.page.locator(f"select[name={name}]:visible").first.select_option(value)
            self.wait_until_idle()

    def click(self, selector, **options):
        self.page.locator(f"{selector} >> visible=true").first.click(**options)
        self.wait_until_idle()

    def get_options(self, name):
        select = self.page.locator(f"select[name={name}]:visible").first
        return select.evaluate("(select) => [...select.options].map((option) => option.value)")

    def get_rows(self, selector):
        """Return the cell texts of each table body row inside `selector`."""
        script = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.innerText.trim()))"
        return self.page.eval_on_selector_all(f"{selector} tbody tr", script)

    def get_definitions(self, selector):
        script = "(terms) => terms.map((term) => [term.innerText, term.nextSibling.innerText])"
        return dict(self.page.eval_on_selector_all(f"{selector} dt", script))

    def get_computed_metric(self, metric):
        """Return the value of `metric` that the page computed from the per-node values."""
        text = self.page.get_attribute(f"[data-metric={metric}]", "data-value")
        return float(text) if text else None

    def evaluate_plot(self, selector, expression):
        """Evaluate the JavaScript `expression` with `gd` bound to the first plot inside `selector`."""
        return self.page.locator(f"{selector} .js-plotly-plot").first.evaluate(f"(gd) => {expression}")
