"""The system's Chromium under Playwright, with its own traffic switched off."""

import shutil

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


def path_of_chromium():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


def launch(playwright):
    return playwright.chromium.launch(executable_path=path_of_chromium(), args=[*QUIET, "--disable-gpu"])
