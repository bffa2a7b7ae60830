"""Seeing which calls reach a kernel."""

from numba_act._dispatch import call, runner
from numba_act._dispatch.memo import new_memo


def spy_on_runners(monkeypatch, note=lambda: True):
    """A list that gets `note()` each time a runner runs."""
    seen, new_runner = [], runner.new_runner

    def spying(*arguments):
        made = new_runner(*arguments)
        run, made.guarded = made.run, lambda *_: lambda *_: None  # a shortcut would go round the spy
        made.run = lambda *given: seen.append(note()) or run(*given)
        return made

    monkeypatch.setattr(runner, "_runners", new_memo())
    monkeypatch.setattr(call, "_shortcuts_for", new_memo())
    monkeypatch.setattr(runner, "new_runner", spying)
    return seen
