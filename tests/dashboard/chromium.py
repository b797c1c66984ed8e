"""Debian's Chromium, or any other on PATH, making no connections of its own."""

import shutil

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


def find_chromium(names=BROWSERS):
    return next(filter(None, map(shutil.which, names)), None)


def launch(playwright):
    """The whole browser, as users have it."""
    return playwright.chromium.launch(executable_path=find_chromium(), args=FLAGS)


def launch_lightly(playwright):
    """The same engine without a window's own parts, if that is installed, and with one process for a host's pages."""
    program = find_chromium(("chromium-headless-shell", *BROWSERS))
    return playwright.chromium.launch(executable_path=program, args=[*FLAGS, "--process-per-site"])
