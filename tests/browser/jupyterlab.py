"""A real JupyterLab server on loopback, and a notebook open in it."""

import json
import secrets
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.jupyter_servers import PATIENCE, running


@dataclass
class Lab:
    folder: Path
    url: str
    token: str

    def open(self, page, path):
        """Open a notebook by its path under `folder`, and wait for its kernel."""
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(f"{self.url}lab/tree/{path}?reset&token={self.token}")
        page.wait_for_function(
            """() => window.jupyterapp?.shell.currentWidget?.sessionContext
                ?.kernelDisplayStatus === "idle" """
        )
        return Notebook(page)

    def run_all(self, page, path):
        """Open a notebook, and choose Run > Run All Cells."""
        notebook = self.open(page, path)
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator('.lm-Menu-item[data-command="runmenu:run-all"]').click()
        notebook.wait_until_run()
        return notebook


@dataclass
class Notebook:
    page: object

    def command(self, name, **arguments):
        script = "async ([name, values]) => void await jupyterapp.commands.execute(name, values)"
        self.page.evaluate(script, [name, arguments])

    def switch_theme(self, name):
        self.command("apputils:change-theme", theme=name)
        self.page.locator(f'body[data-jp-theme-name="{name}"]').wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def cell(self, index):
        """Scroll to a cell, and return its locator."""
        self.page.evaluate(
            "i => jupyterapp.shell.currentWidget.content.scrollToItem(i, 'end')", index
        )
        return self.page.locator(f'.jp-Cell[data-windowed-list-index="{index}"]')

    def cells(self):
        return self.page.evaluate("jupyterapp.shell.currentWidget.model.toJSON().cells")

    def outputs(self):
        return [output for cell in self.cells() for output in cell.get("outputs", [])]

    def wait_until_run(self):
        """Wait for the last code cell to finish, or for any to fail."""
        self.page.wait_for_function(
            """() => {
                const cells = [...jupyterapp.shell.currentWidget.model.cells]
                    .filter(cell => cell.type === "code" && cell.sharedModel.source.trim());
                const failed = cell => cell.outputs.length
                    && cell.outputs.get(cell.outputs.length - 1).type === "error";
                return cells.at(-1).executionCount || cells.some(failed);
            }""",
            polling=200,
        )

    def widgets(self):
        """Scroll to each of the course's widgets in turn, and yield the locator of its frame."""
        for index, cell in enumerate(self.cells()):
            bundles = [output.get("data", {}) for output in cell.get("outputs", [])]
            kinds = {"application/vnd.jupyter.widget-view+json", "image/png"}
            for nth in range(sum(kinds <= bundle.keys() for bundle in bundles)):
                widget = self.cell(index).locator(".dc").nth(nth)
                widget.scroll_into_view_if_needed()
                widget.locator(".dc-say:not(:empty)").wait_for()
                yield widget


@contextmanager
def serve(home, student=False):
    """Serve `home`/work by `jupyter lab`, or for a `student` by `detcourse lab`.

    The user's settings are those written here, and nothing calls out.
    """
    folder, token = home / "work", f"t{secrets.token_hex(16)}"
    folder.mkdir(exist_ok=True)
    options = {
        "ServerApp": {
            "ip": "127.0.0.1",
            "port": 0,
            "root_dir": str(folder),
            "allow_root": True,
            "open_browser": False,
        },
        "IdentityProvider": {"token": token},
        "LabApp": {
            "expose_app_in_browser": True,
            "open_browser": False,
            "extension_manager": "readonly",
            "news_url": "",
            "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        },
        "LanguageServerManager": {"autodetect": False},
    }
    config = home / "JUPYTER_CONFIG_DIR"
    settings = config / "lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    (config / "jupyter_lab_config.json").write_text(json.dumps(options))
    module = ["detcourse", "lab", str(folder)] if student else ["jupyterlab"]
    with running([sys.executable, "-m", *module], home) as server:
        yield Lab(folder, server["url"], token)
