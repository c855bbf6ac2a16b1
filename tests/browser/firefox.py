"""Start the Firefox that is on PATH, with no way to look up a host."""

import shutil

PATH = shutil.which("firefox") or shutil.which("firefox-esr")
MISSING = None if PATH else "this test needs firefox or firefox-esr on PATH"


def launch(playwright):
    # This channel drives a stock Firefox, over WebDriver BiDi.
    options = {"channel": "moz-firefox", "firefox_user_prefs": {"network.dns.disabled": True}}
    return playwright.firefox.launch(executable_path=PATH, **options)
